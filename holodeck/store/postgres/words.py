"""The index of words, as PostgreSQL's full-text index over words that are already split.

A session's words are one `tsvector`, or several parts if they outgrow one. Two lexemes that are
no words go with them: the scope, which stands for the owner, and the mark of a session in parts.
"""

import hashlib
from collections.abc import Collection

from holodeck.store.postgres.columns import ENTRY, as_entries, position
from holodeck.store.postgres.database import Database
from holodeck.store.protocol import Entry, Key, Query, Unindexed

_FEW = 1000
"""Up to so many matches are sorted by time. More are picked out of the owner's listing."""
_SPLIT = "+"


class PostgresWords:
    """An append notes its session in `unindexed`, and a deletion takes its words away."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def behind(
        self, agent: str, owner: str | None, written_before: float, limit: int
    ) -> list[Unindexed]:
        # The inner limit keeps the planner from reading all journals to join them.
        rows = await self._database.fetch(
            f"""SELECT owner, id, after FROM holodeck.unindexed, LATERAL (
                SELECT id FROM holodeck.journals WHERE number = journal AND updated_at < $2 LIMIT 1
            ) AS written WHERE agent = $1 {"" if owner is None else "AND owner = $4"} LIMIT $3""",
            *(agent, written_before, limit, *([] if owner is None else [owner])),
        )
        return [Unindexed(Key(agent, owner, id_), after) for owner, id_, after in rows]

    async def add(
        self, session: Unindexed, seq: int, words: Collection[str], *, replace: bool = False
    ) -> None:
        key = session.key
        await self._database.fetch(
            "SELECT holodeck.add_words($1, $2, $3, $4, $5, $6, $7, $8, $9)",
            *(key.agent, key.owner, key.id, session.after, seq, list(words), replace),
            *(_scope(key.agent, key.owner), _SPLIT),
        )

    async def find(
        self,
        agent: str,
        owner: str,
        query: Query,
        limit: int,
        before: tuple[float, str] | None = None,
    ) -> list[Entry]:
        terms = [*map(_quoted, query.words), *(f"{_quoted(p)}:*" for p in query.prefixes)]
        likely = f"{_quoted(_scope(agent, owner))} & ({' & '.join(terms)} | {_quoted(_SPLIT)})"
        rows = await self._database.fetch(
            f"""SELECT session.* FROM unnest(holodeck.find_words(
                $1, $2, $3::text[]::tsquery[], $4::text::tsquery, $5, $6, $7, $8
            )) AS found, LATERAL (
                SELECT {ENTRY} FROM holodeck.journals WHERE number = found LIMIT 1
            ) AS session WHERE (agent, owner) = ($1, $2) AND (updated_at, id) < ($5, $6)
            ORDER BY updated_at DESC, id DESC LIMIT $7""",
            *(agent, owner, terms, likely, *position(before), limit, _FEW),
        )
        return as_entries(rows)


def _scope(agent: str, owner: str) -> str:
    return "@" + hashlib.blake2s(f"{agent}\n{owner}".encode(), digest_size=8).hexdigest()


def _quoted(word: str) -> str:
    return "'" + word.replace("\\", "\\\\").replace("'", "''") + "'"
