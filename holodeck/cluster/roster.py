"""Which nodes are alive: each renews one key in a bucket whose keys expire.

That is the only heartbeat, however many sessions a node hosts.
"""

import asyncio
import logging
import math
import random
import time
from collections.abc import Callable
from contextlib import suppress

from ulid import ULID

from holodeck.cluster.buckets import open_bucket
from holodeck.messages.errors import StoreError
from holodeck.store.nats import NatsStore
from holodeck.store.nats.stream import Stream, token

LIFETIME = 8.0
HEARTBEAT = 2.0
_BUCKET = "holodeck_nodes"

log = logging.getLogger(__name__)


class Roster:
    def __init__(self, bucket: Stream, agent: str) -> None:
        self.me = str(ULID())
        self._bucket = bucket
        self._prefix = f"$KV.{_BUCKET}.{token(agent)}"
        self._revision = 0
        self._present_from = self._present_until = 0.0
        self._punctual_from = self._punctual_until = 0.0
        self._renewing: asyncio.Task[None] | None = None
        self._seen: dict[str, float] = {}

    @classmethod
    async def join(cls, store: NatsStore, agent: str) -> "Roster":
        roster = cls(await open_bucket(store, _BUCKET, LIFETIME), agent)
        await roster._beat()
        return roster

    def stay(self, on_return: Callable[[], None]) -> None:
        """Renew the key from now on. `on_return` hears that it may have expired meanwhile."""
        self._renewing = asyncio.create_task(self._renew(on_return), name="holodeck-roster")

    async def leave(self) -> None:
        renewing, self._renewing = self._renewing, None
        if renewing:
            renewing.cancel()
            await asyncio.wait([renewing])
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(1):
                await self._bucket.remove(self._revision)

    def present_since(self, moment: float) -> bool:
        """Whether no node can have taken this one for dead, from `moment` until now."""
        return self._present_from <= moment and time.monotonic() < self._present_until

    async def is_alive(self, node: str) -> bool:
        asked_at = time.monotonic()
        if asked_at < self._seen.get(node, -math.inf) + 1:
            return True
        if await self._bucket.last(f"{self._prefix}.{node}"):
            self._seen[node] = asked_at
            return True
        self._seen.pop(node, None)
        # Whatever made this node's heartbeat late may have made the other's too late.
        return not self._punctual_from < time.monotonic() < self._punctual_until

    async def others(self) -> list[str]:
        """In random order."""
        subjects = await self._bucket.subjects(f"{self._prefix}.*")
        nodes = {subject.rpartition(".")[2] for subject in subjects} - {self.me}
        return random.sample(sorted(nodes), len(nodes))

    async def _renew(self, on_return: Callable[[], None]) -> None:
        away = False
        while self._renewing:  # A request that is answered as it is cancelled hides the cancel.
            await asyncio.sleep(HEARTBEAT / 8 if away else HEARTBEAT)
            try:
                if await self._beat():
                    on_return()
            except StoreError as error:
                if not away:
                    log.warning("%s", error)
                away = True
            else:
                if away:
                    log.info("%s is back.", self._bucket.connection.name)
                away = False

    async def _beat(self) -> bool:
        """Renew the key, and say whether that came too late."""
        began = time.monotonic()
        self._revision = await self._bucket.publish(f"{self._prefix}.{self.me}", b"alive")
        now = time.monotonic()
        if 0 < self._punctual_until <= now:
            self._punctual_from = now + 1.5 * HEARTBEAT
        self._punctual_until = now + 2 * HEARTBEAT
        if lapsed := 0 < self._present_until <= now:
            self._present_from = now
        self._present_until = began + LIFETIME - HEARTBEAT
        return lapsed
