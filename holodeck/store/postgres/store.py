"""The PostgreSQL store: its queries. A batch, its blobs and its rows commit together."""

import math
from collections.abc import AsyncIterator, Mapping
from typing import Self

from msgspec.structs import astuple

from holodeck.messages.feedback import NO_TOTALS, Totals
from holodeck.store.heartbeats import Heartbeats
from holodeck.store.postgres import schema, settings
from holodeck.store.postgres.calls import PostgresCalls
from holodeck.store.postgres.columns import (
    ENTRY,
    KEYED,
    as_entries,
    columns,
    earliest,
    nonce,
    of_all,
    position,
)
from holodeck.store.postgres.database import FAULTS, Database, is_direct
from holodeck.store.postgres.leases import PostgresLeases
from holodeck.store.postgres.mail import Mail
from holodeck.store.postgres.nodes import PostgresNodes
from holodeck.store.postgres.sealing import Seal
from holodeck.store.postgres.words import PostgresWords
from holodeck.store.protocol import (
    CONTENT,
    Batch,
    ConflictError,
    Entry,
    Key,
    Row,
    Selection,
    Stored,
    Stretch,
)

_NUMBER = f"(SELECT number FROM holodeck.journals WHERE {KEYED})"
_ROW = f"""(agent, "table", "order", journal) = ($1, $5, $6, {_NUMBER})"""
_PAGE = 10_000


class PostgresStore:
    """A `Store` and a `SharedStore`."""

    def __init__(self, database: Database, direct: Database | None, agent: str) -> None:
        seal = Seal()
        self.database = database
        self.nodes = PostgresNodes(database, agent)
        self.presence = Heartbeats(seal.name, self.nodes, database.name)
        self.leases = PostgresLeases(database)
        self.calls = PostgresCalls(Mail(database, direct, seal))
        self.words = PostgresWords(database)

    @classmethod
    async def open(cls, url: str, environment: Mapping[str, str], agent: str = "") -> Self:
        """Joins the roster of the nodes that run `agent`, or of those that run none."""
        database = Database(settings.read(url, environment))
        await _meet(database, prepare=True)
        direct = database
        if direct_url := environment.get(settings.LISTEN_VARIABLE):
            await _meet(direct := Database(settings.read(direct_url, environment)), prepare=False)
        store = cls(database, direct if direct.is_direct else None, agent)
        try:
            await store.nodes.forget_the_dead()
            await store.presence.join()
        except BaseException:
            database.close()
            raise
        return store

    async def append(self, key: Key, expected_seq: int, batch: Batch) -> int:
        # Only arrays of text: for any other kind, asyncpg changes a setting of the session.
        blobs, start = [], 0
        for digest, content in batch.blobs.items():
            blobs += [digest, str(start), str(len(content))]
            start += len(content)
        if not await self.database.value(
            """SELECT holodeck.append(
                $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18
            )""",
            *(*columns(key), expected_seq, nonce(), batch.body, batch.title.encode(), batch.at),
            *(batch.replaces, batch.status, blobs, b"".join(batch.blobs.values())),
            [text for row in batch.add_rows for text in (row.table, row.order, row.value.hex())],
            [text for row in batch.remove_rows for text in (row.table, row.order)],
            *astuple(batch.totals),
        ):
            raise ConflictError
        return expected_seq + 1

    async def load(self, key: Key) -> Stored:
        return await self._bodies(key, "batches.seq > $5", 0)

    async def read_back(self, key: Key, limit: int, through: int = 0) -> Stretch:
        # A journal's batches have consecutive seqs.
        last = "coalesce(nullif($5::bigint, 0), journals.seq)"
        rows = await self.database.fetch(
            f"""SELECT journals.seq, batches.seq, body FROM holodeck.journals
            LEFT JOIN holodeck.batches ON journal = number
            AND batches.seq BETWEEN {last} - $6::bigint AND {last}
            WHERE {KEYED} ORDER BY batches.seq""",
            *(*columns(key), through, limit),
        )
        found = [(seq, body) for _, seq, body in rows if body is not None]
        return Stretch.of(rows[0][0] if rows else 0, found, limit)

    async def latest(self, key: Key) -> Stored:
        return await self._bodies(key, "batches.seq = journals.seq")

    async def seq(self, key: Key) -> int:
        query = f"SELECT seq FROM holodeck.journals WHERE {KEYED}"
        return await self.database.value(query, *columns(key)) or 0

    async def delete(self, key: Key, expected_seq: int | None = None) -> None:
        statement = "SELECT holodeck.bury($1, $2, $3, $4, $5, $6)"
        if not await self.database.value(statement, *columns(key), expected_seq, nonce()):
            raise ConflictError

    async def finish_deletions(self, agent: str, owner: str) -> None:
        """Each is whole or not begun."""

    async def blob(self, key: Key, digest: str) -> bytes | None:
        query = "SELECT content FROM holodeck.blobs WHERE (agent, owner, digest) = ($1, $2, $3)"
        content: bytes | None = await self.database.value(query, key.agent, key.owner, digest)
        return content

    async def digests(self, key: Key) -> list[str]:
        rows = await self.database.fetch(
            f"""SELECT digest FROM holodeck.blob_users JOIN holodeck.blobs ON blob = number
            WHERE journal = {_NUMBER} ORDER BY digest""",
            *columns(key),
        )
        return [digest for (digest,) in rows]

    async def rows(
        self, agent: str, table: str, *, after: str = "", limit: int = 100
    ) -> list[tuple[Key, Row]]:
        # The inner limit keeps the planner from reading all journals to join them.
        rows = await self.database.fetch(
            """SELECT owner, id, kind, "order", value FROM holodeck.rows, LATERAL (
                SELECT owner, id, kind FROM holodeck.journals WHERE number = journal LIMIT 1
            ) AS key WHERE (agent, "table") = ($1, $2) AND "order" > $3
            ORDER BY "order" LIMIT $4""",
            *(agent, table, after, limit),
        )
        return [(Key(agent, *row[:3]), Row(table, *row[3:])) for row in rows]

    async def has_row(self, key: Key, row: Row) -> bool:
        query = f"SELECT 1 FROM holodeck.rows WHERE {_ROW}"
        return bool(await self.database.fetch(query, *columns(key), row.table, row.order))

    async def remove_row(self, key: Key, row: Row) -> None:
        statement = f"DELETE FROM holodeck.rows WHERE {_ROW}"
        await self.database.fetch(statement, *columns(key), row.table, row.order)

    async def sessions(
        self,
        agent: str,
        owner: str,
        limit: int,
        before: tuple[float, str] | None = None,
        *,
        kind: str = "session",
        status: str | None = None,
        since: float | None = None,
    ) -> list[Entry]:
        statuses = [] if status is None else [status]
        rows = await self.database.fetch(
            f"""SELECT {ENTRY} FROM holodeck.journals WHERE (agent, owner, kind) = ($1, $2, $3)
            AND (updated_at, id) < ($4, $5) AND updated_at >= $7
            {"AND status = $8" if statuses else "AND title IS NOT NULL"}
            ORDER BY updated_at DESC, id DESC LIMIT $6""",
            *(agent, owner, kind, *position(before), limit, earliest(since), *statuses),
        )
        return as_entries(rows)

    async def everyones(self, agent: str, wanted: Selection, limit: int) -> list[Entry]:
        clauses, values = of_all(agent, wanted, limit)
        query = f"SELECT {ENTRY} FROM holodeck.journals WHERE {clauses}"
        return as_entries(await self.database.fetch(query, *values))

    async def without_status(
        self, agent: str, owner: str | None, group: int
    ) -> AsyncIterator[list[Key]]:
        further = (
            "(owner, updated_at, id) > ($2, $3, $4)"
            if owner is None
            else "owner = $2 AND (updated_at, id) > ($3, $4)"
        )
        after = (owner or "", -math.inf, "")
        while rows := await self.database.fetch(
            f"""SELECT owner, updated_at, id FROM holodeck.journals
            WHERE (agent, kind, status) = ($1, 'session', '') AND {further}
            ORDER BY owner, updated_at, id LIMIT $5""",
            *(agent, *after, group),
        ):
            yield [Key(agent, row["owner"], row["id"]) for row in rows]
            after = tuple(rows[-1])

    async def fill_status(
        self, key: Key, seq: int, status: str, totals: Totals = NO_TOTALS
    ) -> None:
        # `IS TRUE` keeps the planner from going through all the sessions that lack a status.
        await self.database.fetch(
            f"""UPDATE holodeck.journals SET status = $6, cost = $7, up = $8, down = $9
            WHERE {KEYED} AND seq = $5 AND (status = '') IS TRUE""",
            *(*columns(key), seq, status, *astuple(totals)),
        )

    async def entries(self, agent: str) -> list[Entry]:
        """In pages, so that no statement runs for long."""
        entries: list[Entry] = []
        after = 0
        while rows := await self.database.fetch(
            f"""SELECT {ENTRY}, number FROM holodeck.journals WHERE number > $1 AND agent = $2
            AND kind = ANY($3) AND updated_at IS NOT NULL ORDER BY number LIMIT {_PAGE}""",
            *(after, agent, CONTENT),
        ):
            entries += as_entries(rows)
            after = rows[-1]["number"]
        return entries

    def outage(self) -> str | None:
        """A server that is full or read-only answers reads, but refuses the heartbeat."""
        return self.database.outage or self.presence.trouble

    async def close(self) -> None:
        await self.calls.close()
        await self.presence.leave()
        self.database.close()

    async def _bodies(self, key: Key, which: str, *values: object) -> Stored:
        rows = await self.database.fetch(
            f"""SELECT journals.seq, body FROM holodeck.journals LEFT JOIN holodeck.batches
            ON journal = number AND {which} WHERE {KEYED} ORDER BY batches.seq""",
            *(*columns(key), *values),
        )
        return Stored(rows[0][0], [b for _, b in rows if b is not None]) if rows else Stored()


async def _meet(database: Database, *, prepare: bool) -> None:
    """The first connection, whose trouble is an error at once."""
    try:
        connection = await database.dial()
        try:
            database.is_direct = await is_direct(connection)
            if prepare:
                await schema.prepare(database, connection)
        finally:
            connection.terminate()
    except FAULTS as error:
        raise database.explain(error) from None
