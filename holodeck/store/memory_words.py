"""The index of words of the store in memory, which is small enough to look through."""

import heapq
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice

from holodeck.store.protocol import Entry, Key, Query, Unindexed


@dataclass(slots=True)
class _Session:
    entry: Entry
    seq: int
    words: set[str] = field(default_factory=set)


class MemoryWords:
    """Its store tells it of each write and each deletion."""

    def __init__(self) -> None:
        self._sessions: dict[Key, _Session] = {}
        self._behind: dict[Key, int] = {}

    def written(self, entry: Entry, seq: int) -> None:
        session = self._sessions.setdefault(entry.key, _Session(entry, seq))
        session.entry, session.seq = entry, seq
        self._behind.setdefault(entry.key, seq - 1)

    def relabelled(self, entry: Entry) -> None:
        self._sessions[entry.key].entry = entry

    def remove(self, key: Key) -> None:
        self._sessions.pop(key, None)
        self._behind.pop(key, None)

    async def behind(
        self, agent: str, owner: str | None, written_before: float, limit: int
    ) -> list[Unindexed]:
        sessions = (
            Unindexed(key, after)
            for key, after in self._behind.items()
            if key.agent == agent and owner in (None, key.owner)
            if self._sessions[key].entry.updated_at < written_before
        )
        return list(islice(sessions, limit))

    async def add(
        self, session: Unindexed, seq: int, words: Collection[str], *, replace: bool = False
    ) -> None:
        if self._behind.get(session.key) != session.after:
            return
        indexed = self._sessions[session.key]
        if replace:
            indexed.words.clear()
        indexed.words.update(words)
        if seq == indexed.seq:
            del self._behind[session.key]
        else:
            self._behind[session.key] = seq

    async def find(
        self,
        agent: str,
        owner: str,
        query: Query,
        limit: int,
        before: tuple[float, str] | None = None,
        *,
        status: str | None = None,
        since: float | None = None,
    ) -> list[Entry]:
        found = (
            session.entry
            for key, session in self._sessions.items()
            if (key.agent, key.owner) == (agent, owner)
            if session.entry.matches(before, status, since)
            if query.matches(session.words)
        )
        return heapq.nlargest(limit, found, key=lambda entry: (entry.updated_at, entry.key.id))
