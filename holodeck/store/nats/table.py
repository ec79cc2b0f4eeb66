"""Reads a table of rows in order, though NATS lists subjects only whole and unordered.

The sorted listing is kept between reads. A read first asks for the messages that have come since,
and forgets a subject when it finds its message gone. Each of those costs a request, so after many
of them the table is listed again.
"""

import asyncio
import time
from bisect import bisect_left

from holodeck.store.nats.stream import Message, Stream

_AT_ONCE = 32
_FEWEST_CORRECTIONS = 8
_SUBJECTS_A_REQUEST = 64
"""Listing so many subjects costs about as much as one request."""
_LIFETIME = 600.0
"""A listing of over 100,000 subjects comes in pages, and a removal between them can hide a subject.
After so many seconds it is made again, which finds that one."""


class Table:
    """The messages of the subjects that match a pattern, of which each subject has one."""

    def __init__(self, stream: Stream, pattern: str) -> None:
        self._stream = stream
        self._pattern = pattern
        self._lock = asyncio.Lock()
        self._subjects: list[str] = []
        """Sorted. All whose messages came up to `_seq`, and some whose messages are gone."""
        self._seq = 0
        self._listed_at = 0.0
        self._corrections_left = 0

    async def read(self, position: str, limit: int) -> list[Message]:
        """The messages of the first subjects at or after `position`."""
        async with self._lock:
            await self._catch_up()
        found: list[Message] = []
        while len(found) < limit:
            start = bisect_left(self._subjects, position)
            if not (wanted := self._subjects[start : start + min(limit - len(found), _AT_ONCE)]):
                break
            position = f"{wanted[-1]}\0"
            found += await self._fetch(wanted)
        return found

    async def _catch_up(self) -> None:
        while self._corrections_left > 0 and time.monotonic() < self._listed_at + _LIFETIME:
            if not (added := await self._stream.next(self._pattern, self._seq)):
                return
            at = bisect_left(self._subjects, added.subject)
            if self._subjects[at : at + 1] != [added.subject]:
                self._subjects.insert(at, added.subject)
            self._seq = added.seq
            self._corrections_left -= 1
        self._seq, subjects = await self._stream.subjects_as_of(self._pattern)
        self._subjects, self._listed_at = sorted(subjects), time.monotonic()
        self._corrections_left = _FEWEST_CORRECTIONS + len(subjects) // _SUBJECTS_A_REQUEST

    async def _fetch(self, subjects: list[str]) -> list[Message]:
        seq = self._seq
        messages = await asyncio.gather(*map(self._stream.last, subjects))
        gone = [name for name, message in zip(subjects, messages, strict=True) if not message]
        if gone:
            async with self._lock:
                # If another read has caught up meanwhile, it may have seen one of them come back.
                if self._seq == seq:
                    self._forget(gone)
                self._corrections_left -= len(gone)
                if self._corrections_left <= 0:
                    await self._catch_up()
        return [message for message in messages if message]

    def _forget(self, subjects: list[str]) -> None:
        for subject in subjects:
            at = bisect_left(self._subjects, subject)
            if self._subjects[at : at + 1] == [subject]:
                del self._subjects[at]
