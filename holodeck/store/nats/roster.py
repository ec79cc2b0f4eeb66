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
from typing import Self

from ulid import ULID

from holodeck.messages.errors import StoreError
from holodeck.store.nats.buckets import open_bucket
from holodeck.store.nats.connection import Connection
from holodeck.store.nats.stream import FORMAT, Stream, token

LIFETIME = 8.0
HEARTBEAT = 2.0
_BUCKET = "holodeck_nodes"
_FORMAT_1_HEARTBEAT = b"alive"

log = logging.getLogger(__name__)


class NatsRoster:
    """A node is in the roster from `join` until `leave`, or until its heartbeats stop."""

    def __init__(self, bucket: Stream, agent: str) -> None:
        self.me = str(ULID())
        self.on_return: Callable[[], None] = lambda: None
        self._bucket = bucket
        self._prefix = f"$KV.{_BUCKET}.{token(agent) or '_'}"
        self._present_from = self._present_until = 0.0
        """When no other node can take this one for dead."""
        self._punctual_from = self._punctual_until = 0.0
        """When this node's heartbeats are on time, so that it may take another for dead."""
        self._renewing: asyncio.Task[None] | None = None
        self._seen: dict[str, float] = {}

    @classmethod
    async def open(cls, connection: Connection, replicas: int, agent: str) -> Self:
        return cls(await open_bucket(connection, _BUCKET, replicas, LIFETIME), agent)

    async def join(self) -> None:
        await self._beat()
        self._renewing = asyncio.create_task(self._renew(), name="holodeck-roster")

    async def leave(self) -> None:
        renewing, self._renewing = self._renewing, None
        if not renewing:
            return
        renewing.cancel()
        await asyncio.wait([renewing])
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(1):
                # The cancel may have hidden the revision of a heartbeat that was on its way.
                if last := await self._bucket.last(f"{self._prefix}.{self.me}"):
                    await self._bucket.remove(last.seq)

    async def has_format_1_nodes(self) -> bool:
        """Whether any node, of any agent, runs a version that knows only the first format."""
        for subject in await self._bucket.subjects(f"$KV.{_BUCKET}.>"):
            if (last := await self._bucket.last(subject)) and last.data == _FORMAT_1_HEARTBEAT:
                return True
        return False

    def present_since(self, moment: float) -> bool:
        return self._present_from <= moment and time.monotonic() < self._present_until

    async def is_alive(self, process: str) -> bool:
        if process == self.me:
            return True
        if not process.isalnum():
            return False
        asked_at = time.monotonic()
        if asked_at < self._seen.get(process, -math.inf) + 1:
            return True
        if await self._bucket.last(f"{self._prefix}.{process}"):
            self._seen[process] = asked_at
            return True
        self._seen.pop(process, None)
        # Whatever made this node's heartbeat late may have made the other's too late.
        return not self._punctual_from < time.monotonic() < self._punctual_until

    async def others(self) -> list[str]:
        subjects = await self._bucket.subjects(f"{self._prefix}.*")
        nodes = {subject.rpartition(".")[2] for subject in subjects} - {self.me}
        return random.sample(sorted(nodes), len(nodes))

    async def _renew(self) -> None:
        away = False
        while self._renewing:  # A request that is answered as it is cancelled hides the cancel.
            await asyncio.sleep(HEARTBEAT / 8 if away else HEARTBEAT)
            try:
                if await self._beat():
                    self.on_return()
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
        await self._bucket.publish(f"{self._prefix}.{self.me}", b"%d" % FORMAT)
        now = time.monotonic()
        if 0 < self._punctual_until <= now:
            self._punctual_from = now + 1.5 * HEARTBEAT
        self._punctual_until = now + 2 * HEARTBEAT
        if lapsed := 0 < self._present_until <= now:
            self._present_from = now
        self._present_until = began + LIFETIME - HEARTBEAT
        return lapsed
