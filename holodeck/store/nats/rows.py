"""Rows, in a stream of their own that keeps one message for each.

NATS has no transactions. A row is added before its batch is appended and removed after, so a crash
in between leaves a row too many and never one too few. A row's message names the seq that its
batch follows, which keeps a late removal from taking a row that a later batch has added again.
"""

import asyncio
import math
import time
from bisect import bisect_left
from collections import OrderedDict
from typing import NamedTuple, Self

from holodeck.store.nats.connection import Connection
from holodeck.store.nats.layout import ROW_STREAM, ROWS, stamp, unstamp
from holodeck.store.nats.stream import Stream, key_of, token, tokens
from holodeck.store.protocol import Key, Row

_REMEMBERED = 16_384
_LISTING_LIFETIME = 1.0
"""Seconds for which the later pages of a scan may miss rows that other processes add."""


class _Listing(NamedTuple):
    made_at: float
    subjects: list[str]
    """Sorted, which puts them in the order of their rows."""


class Rows:
    """Reading a table costs in proportion to the rows that it has now."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._added: OrderedDict[str, tuple[int, int]] = OrderedDict()
        """The stamp and the seq of recent rows by subject, which saves a removal a read."""
        self._listings: dict[str, _Listing] = {}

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
        if listing := self._listings.get(_table(key.agent, row.table)):
            at = bisect_left(listing.subjects, subject)
            if listing.subjects[at : at + 1] != [subject]:
                listing.subjects.insert(at, subject)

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
        subjects = await self._list(prefix := _table(agent, table), fresh=not after)
        # "/" sorts between the "." that ends an order and the digits that make it longer.
        position = f"{prefix}.{_sortable(after)}/"
        found: list[tuple[Key, Row]] = []
        while len(found) < limit:
            start = bisect_left(subjects, position)
            if not (wanted := subjects[start : start + min(limit - len(found), 32)]):
                break
            position = f"{wanted[-1]}\0"
            for message in filter(None, await asyncio.gather(*map(self._stream.last, wanted))):
                order = bytes.fromhex(message.subject.split(".")[-5][1:]).decode()
                found.append((key_of(message.subject), Row(table, order, unstamp(message.data)[1])))
        return found

    async def _list(self, prefix: str, *, fresh: bool) -> list[str]:
        """NATS lists subjects whole and unordered, so the pages of a scan share one listing."""
        now, listing = time.monotonic(), self._listings.get(prefix)
        if fresh or not listing or now > listing.made_at + _LISTING_LIFETIME:
            self._listings = {
                table: other
                for table, other in self._listings.items()
                if table != prefix and now <= other.made_at + _LISTING_LIFETIME
            }
            listed = await self._stream.subjects(f"{prefix}.>")
            listing = self._listings[prefix] = _Listing(now, sorted(listed))
        return listing.subjects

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
