"""The statuses of sessions whose last label has none.

A label cannot be changed, so a status that is found out later is a message of its own. It names the
seq that it is for, and stops counting once the journal has another. For each agent, a bookmark
holds the seq up to which no session lacks a status, so that only later labels are looked through.
"""

import asyncio
from collections.abc import AsyncIterator

import msgspec
from msgspec.structs import replace

from holodeck.messages.feedback import Totals
from holodeck.store.nats import listing
from holodeck.store.nats.layout import BATCHES, STATUSES, label_in, stamp, unstamp
from holodeck.store.nats.listing import Head
from holodeck.store.nats.stream import Stream, token, tokens
from holodeck.store.protocol import Key

_AT_ONCE = 32


class Statuses:
    """They lie in the journals' stream."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    async def of(self, heads: list[Head]) -> list[Head]:
        """The same journals, with the statuses that have been filled in for them."""
        lacking = [head for head in heads if _lacks_status(head)]
        filled: dict[int, Head] = {}
        for start in range(0, len(lacking), _AT_ONCE):
            found = await asyncio.gather(*map(self._filled, lacking[start : start + _AT_ONCE]))
            filled |= {head.seq: head for head in found}
        return [filled.get(head.seq, head) for head in heads]

    async def unknown(self, agent: str, owner: str | None, group: int) -> AsyncIterator[list[Key]]:
        """Going through all the owners' sessions moves the bookmark past those that are known."""
        bookmark = await self._stream.last(subject := f"{STATUSES}.{token(agent)}")
        known = int(bookmark.data) if bookmark else 0
        pattern = f"{BATCHES}.{token(agent)}.{'*' if owner is None else token(owner)}.session.*"
        end, heads = await listing.written_after(self._stream, pattern, known)
        unlabelled = [head for head in heads if _lacks_status(head)]
        for start in range(0, len(unlabelled), group):
            if lacking := await self._still_lacking(unlabelled[start : start + group]):
                yield [head.entry.key for head in lacking]
                end = min([end, *(head.seq - 1 for head in await self._still_lacking(lacking))])
        if owner is None and end > known:
            after = bookmark.seq if bookmark else 0
            if await self._stream.publish(subject, b"%d" % end, after=after) and bookmark:
                await self._stream.remove(bookmark.seq)

    async def fill(self, key: Key, seq: int, status: str, totals: Totals) -> None:
        # Read before the journal, so that a slow writer cannot cover the status of a later seq.
        earlier = await self._stream.last(_subject(key))
        if earlier and unstamp(earlier.data)[0] == seq:
            return
        head = await self._stream.last(f"{BATCHES}.{tokens(key)}")
        if head and head.seq == seq and not label_in(head.hdrs).deleted:
            after = earlier.seq if earlier else 0
            found = stamp(seq, msgspec.json.encode((status, totals)))
            await self._stream.publish(_subject(key), found, after=after)

    async def erase(self, key: Key, tombstone: int) -> None:
        if key.kind == "session" and await self._stream.last(_subject(key)):
            await self._stream.erase(_subject(key), tombstone)

    async def _still_lacking(self, heads: list[Head]) -> list[Head]:
        return [head for head in await self.of(heads) if _lacks_status(head)]

    async def _filled(self, head: Head) -> Head:
        if message := await self._stream.last(_subject(head.entry.key)):
            seq, found = unstamp(message.data)
            if seq == head.seq:
                status, totals = msgspec.json.decode(found, type=tuple[str, Totals])
                return Head(seq, replace(head.entry, status=status, totals=totals))
        return head


def _lacks_status(head: Head) -> bool:
    return head.entry.key.kind == "session" and not head.entry.status


def _subject(key: Key) -> str:
    return f"{STATUSES}.{tokens(key)}"
