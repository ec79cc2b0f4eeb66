"""Rows, in a stream of their own that keeps one message for each.

NATS has no transactions. A row is added before its batch is appended and removed after, so a crash
in between leaves a row too many and never one too few. A row's message names the seq that its
batch follows, which keeps a late removal from taking a row that a later batch has added again.
"""

import math
import time
from collections import OrderedDict
from typing import Self

from holodeck.store.nats.connection import Connection
from holodeck.store.nats.layout import ROW_STREAM, ROWS, stamp, unstamp
from holodeck.store.nats.stream import Stream, key_of, token, tokens
from holodeck.store.nats.table import Table
from holodeck.store.protocol import Key, Row

_REMEMBERED = 16_384
_TABLE_KEPT_FOR = 10.0
"""Seconds after its last read for which a table's listing is kept."""


class Rows:
    """The first read of a table lists it whole. Later ones cost as much as has changed."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._added: OrderedDict[str, tuple[int, int]] = OrderedDict()
        """The stamp and the seq of recent rows by subject, which saves a removal a read."""
        self._tables: OrderedDict[str, tuple[float, Table]] = OrderedDict()
        """By the prefix of their subjects, with the time of their last read, oldest first."""

    @classmethod
    async def open(cls, connection: Connection, replicas: int) -> Self:
        stream = Stream(connection, ROW_STREAM)
        await stream.ensure(replicas, subjects=[f"{ROWS}.>"], max_msgs_per_subject=1)
        return cls(stream)

    async def add(self, key: Key, row: Row, follows: int) -> None:
        subject = _subject(key, row)
        seq = await self._stream.publish(subject, stamp(follows, row.value))
        self._added[subject] = follows, seq
        if len(self._added) > _REMEMBERED:
            self._added.popitem(last=False)

    async def remove(self, key: Key, row: Row, before: float = math.inf) -> None:
        """Remove the row, unless it came with a batch after the one whose seq is `before`."""
        subject = _subject(key, row)
        follows, seq = self._added.pop(subject, (math.inf, 0))
        if not (follows < before and await self._stream.remove(seq)):
            await self._remove(subject, before, overwrite=False)

    async def remove_all(self, key: Key, tombstone: int) -> None:
        for subject in await self._stream.subjects(f"{ROWS}.*.*.*.{tokens(key)}"):
            await self._remove(subject, tombstone, overwrite=True)

    async def has(self, key: Key, row: Row) -> bool:
        return bool(await self._stream.last(_subject(key, row)))

    async def read(self, agent: str, table: str, after: str, limit: int) -> list[tuple[Key, Row]]:
        prefix = _table(agent, table)
        # "/" sorts between the "." that ends an order and the digits that make it longer.
        messages = await self._open(prefix).read(f"{prefix}.{_sortable(after)}/", limit)
        return [
            (key_of(message.subject), Row(table, _order(message.subject), unstamp(message.data)[1]))
            for message in messages
        ]

    def _open(self, prefix: str) -> Table:
        now = time.monotonic()
        _, table = self._tables.pop(prefix, (now, Table(self._stream, f"{prefix}.>")))
        self._tables[prefix] = now, table
        while next(iter(self._tables.values()))[0] < now - _TABLE_KEPT_FOR:
            self._tables.popitem(last=False)
        return table

    async def _remove(self, subject: str, before: float, *, overwrite: bool) -> None:
        if (message := await self._stream.last(subject)) and unstamp(message.data)[0] < before:
            await self._stream.remove(message.seq, overwrite=overwrite)


def _table(agent: str, table: str) -> str:
    return f"{ROWS}.{token(agent)}.{token(table)}"


def _subject(key: Key, row: Row) -> str:
    return f"{_table(key.agent, row.table)}.{_sortable(row.order)}.{tokens(key)}"


def _sortable(order: str) -> str:
    """A token, never empty, that sorts as the order does."""
    return f"x{order.encode().hex()}"


def _order(subject: str) -> str:
    return bytes.fromhex(subject.split(".")[-5][1:]).decode()
