"""Journals that last only until they have been idle for a while."""

import asyncio
import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

from holodeck.store.protocol import Batch, ConflictError, Entry, Key, Stored


@dataclass(slots=True)
class _Journal:
    seq: int = 0
    batches: list[Batch] = field(default_factory=list)
    expiry: asyncio.TimerHandle | None = None


class MemoryStore:
    def __init__(self, lifetime: float, is_busy: Callable[[Key], bool]) -> None:
        self._lifetime = lifetime
        self._is_busy = is_busy
        self._journals: dict[Key, _Journal] = {}

    async def append(self, key: Key, expected_seq: int, batch: Batch) -> int:
        if await self.seq(key) != expected_seq:
            raise ConflictError
        journal = self._journals.setdefault(key, _Journal())
        journal.seq += 1
        journal.batches.append(batch)
        self._renew(key)
        return journal.seq

    async def load(self, key: Key) -> Stored:
        journal = self._journals.get(key, _Journal())
        return Stored(journal.seq, [batch.body for batch in journal.batches])

    async def seq(self, key: Key) -> int:
        return journal.seq if (journal := self._journals.get(key)) else 0

    async def delete(self, key: Key) -> None:
        if journal := self._journals.get(key):
            journal.seq += 1
            journal.batches.clear()

    async def sessions(
        self, agent: str, owner: str, limit: int, before: tuple[float, str] | None = None
    ) -> list[Entry]:
        def rank(entry: Entry) -> tuple[float, str]:
            return entry.updated_at, entry.key.id

        owned = (
            entry
            for entry in await self.entries(agent)
            if (entry.key.owner, entry.key.kind) == (owner, "session")
            and (before is None or rank(entry) < before)
        )
        return heapq.nlargest(limit, owned, key=rank)

    async def entries(self, agent: str) -> list[Entry]:
        return [
            Entry(key, batches[-1].title, batches[0].at, batches[-1].at)
            for key, journal in self._journals.items()
            if key.agent == agent and key.kind != "unsaved" and (batches := journal.batches)
        ]

    def outage(self) -> None:
        return None

    async def close(self) -> None:
        for journal in self._journals.values():
            if journal.expiry:
                journal.expiry.cancel()
        self._journals.clear()

    def _renew(self, key: Key) -> None:
        journal = self._journals[key]
        if journal.expiry:
            journal.expiry.cancel()
        journal.expiry = asyncio.get_running_loop().call_later(self._lifetime, self._expire, key)

    def _expire(self, key: Key) -> None:
        if self._is_busy(key):
            self._renew(key)
        else:
            del self._journals[key]
