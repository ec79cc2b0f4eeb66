"""The connection to NATS, which mends itself, and how long a call waits for it.

A call rides out a move to another server or the election of a leader. Once it is clear that NATS
is away, calls fail at once.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self, TypeVar

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from holodeck.messages.errors import StoreError
from holodeck.store.nats.settings import Settings
from holodeck.store.shared import NoAnswerError

ANSWER_PATIENCE = 1.5
RECONNECT_PATIENCE = 1.5
ELECTION_PATIENCE = 12.0
_PAUSE = 0.1

T = TypeVar("T")
Listener = Callable[[Msg], Awaitable[None]]

log = logging.getLogger(__name__)


LOST = (NoAnswerError, nats.errors.Error, OSError)


class _ClosedError(NoAnswerError, RuntimeError):
    """It stays a `RuntimeError`, which the client's own tasks expect."""


class _Client(Client):
    async def _flush_pending(self, force_flush: bool = False) -> None:
        """Every call writes through this. uvloop reports a closed socket as a `RuntimeError`."""
        try:
            await super()._flush_pending(force_flush)
        except RuntimeError as error:
            raise _ClosedError("the connection was lost") from error


class Connection:
    """One client, which is dialled again for as long as the store is open."""

    def __init__(self, settings: Settings) -> None:
        self.name = f"NATS at {', '.join(s.removeprefix('nats://') for s in settings.servers)}"
        self.client = _Client()
        self._settings = settings
        self._listeners: dict[str, Listener] = {}
        self._trouble = ""
        self._lost_at: float | None = None
        self._silence: str | None = None
        self._closed = asyncio.Event()
        self._mending: asyncio.Task[None] | None = None

    @classmethod
    async def open(cls, settings: Settings) -> Self:
        connection = cls(settings)
        await connection._dial()
        connection._mending = asyncio.create_task(connection._mend(), name="holodeck-nats")
        return connection

    @property
    def piece_size(self) -> int:
        """What one message carries, with room left for its headers."""
        return min(self.client.max_payload, 1 << 20) // 2

    def outage(self) -> str | None:
        return self._silence if self.client.is_connected else self._out_of_reach()

    async def listen(self, subject: str, listener: Listener) -> None:
        self._listeners[subject] = listener
        await self.persist(lambda: self.client.subscribe(subject, cb=listener))

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """The result of `attempt`, which must be safe to repeat."""
        began = time.monotonic()
        while True:
            if self.client.is_connected:
                try:
                    result = await attempt()
                except LOST as error:
                    if self._silence or time.monotonic() > began + ELECTION_PATIENCE:
                        self._silence = (
                            f"JetStream does not answer on {self.name} ({_words(error)}). "
                            "Most of its servers must be running, with --jetstream."
                        )
                        raise StoreError(self._silence) from None
                else:
                    self._silence = None
                    return result
            elif time.monotonic() > self._note_loss() + RECONNECT_PATIENCE:
                raise StoreError(self._out_of_reach())
            await asyncio.sleep(_PAUSE)

    async def close(self) -> None:
        mending, self._mending = self._mending, None
        if mending:
            mending.cancel()
            await asyncio.wait([mending])
        await self._hang_up()
        self._trouble, self._lost_at = "the store is closed", -math.inf

    async def _dial(self) -> None:
        self.client = _Client()
        try:
            await self.client.connect(
                self._settings.servers,
                name="holodeck",
                error_cb=self._on_error,
                disconnected_cb=self._on_disconnected,
                reconnected_cb=self._on_reconnected,
                closed_cb=self._on_closed,
                max_reconnect_attempts=1,
                reconnect_time_wait=_PAUSE,  # type: ignore[arg-type]
                ping_interval=1,
                max_outstanding_pings=3,
                # A message that waited out an outage would arrive after its sender gave up.
                pending_size=0,
                **self._settings.access,
            )
            for subject, listener in self._listeners.items():
                await self.client.subscribe(subject, cb=listener)
        except LOST:
            await self._hang_up()
            raise StoreError(self._out_of_reach()) from None
        self.client.options["max_reconnect_attempts"] = -1
        self._closed.clear()
        await self._on_reconnected()

    async def _mend(self) -> None:
        """The client reconnects by itself, except after a server has turned it away."""
        while self._mending:
            await self._closed.wait()
            await asyncio.sleep(1)
            with suppress(StoreError):
                await self._dial()

    async def _hang_up(self) -> None:
        with suppress(*LOST, RuntimeError):
            await asyncio.wait_for(self.client.close(), ANSWER_PATIENCE)

    def _note_loss(self) -> float:
        """When the connection was lost. A call can notice before the client reports it."""
        self._lost_at = self._lost_at or time.monotonic()
        return self._lost_at

    def _out_of_reach(self) -> str:
        return f"{self.name} is out of reach ({self._trouble or 'the connection was lost'})."

    async def _on_error(self, error: Exception) -> None:
        # A server that has said why it refuses us hangs up, which may come as an error too.
        if self._trouble and isinstance(error, ConnectionResetError | BrokenPipeError):
            return
        self._trouble = _words(error)
        if "permissions violation" in self._trouble:
            log.warning("%s refuses this user: %s.", self.name, self._trouble)

    async def _on_disconnected(self) -> None:
        self._note_loss()

    async def _on_reconnected(self) -> None:
        self._trouble, self._silence, self._lost_at = "", None, None

    async def _on_closed(self) -> None:
        self._closed.set()


def _words(error: Exception) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return str(error).removeprefix("nats: ").strip("'.") or "timeout"
