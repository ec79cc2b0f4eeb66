"""The supervisor actor: the only one to start or stop session actors.

A session actor holds one slot from its start until its backend session has closed. The supervisor
alone hands it work and counts that work back, so it knows without a race which actors are idle.
It never waits for a child: letters for a session that is on its way in or out are held, and
delivered again in order when that is done.
"""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, cast

import anyio

from actors import Actor, Letter, OverloadedError, Ref, RestartPolicy
from holodeck.messages.commands import Clear, Command, Delete, Send
from holodeck.messages.errors import CapacityError, HoloDeckError, MailboxFullError, NotReadyError
from holodeck.messages.views import Stats
from holodeck.sessions import erasing
from holodeck.sessions.actor import TOO_MANY_WAITING, Services, SessionActor
from holodeck.sessions.crashes import CrashBook
from holodeck.sessions.journal import Journal
from holodeck.sessions.signals import (
    Crashed,
    Evict,
    Exited,
    Expire,
    HandOver,
    MayOpen,
    Settled,
    Shutdown,
    Stop,
)
from holodeck.store import Key, Store

MAILBOX_CAPACITY = 100_000
ASLEEP = object()
"""The reply to a command for a session that has no actor."""

log = logging.getLogger(__name__)

Inbound = Command | Settled | Crashed | MayOpen | Exited | Expire | Evict | HandOver | Shutdown


@dataclass(frozen=True, slots=True)
class Limits:
    max_sessions: int
    idle_timeout: float
    restarts: RestartPolicy
    subject: str
    """What a refusal calls the things that are capped."""


@dataclass(slots=True)
class _Child:
    ref: Ref[Any]
    sends: int = 0


class Supervisor(Actor[Inbound]):
    def __init__(
        self, limits: Limits, services: Services, store_of: Callable[[Key], Store]
    ) -> None:
        super().__init__(MAILBOX_CAPACITY)
        self._limits = limits
        self._services = services
        self.store_of = store_of
        self.crashes = CrashBook(limits.restarts)
        self.on_asleep: Callable[[Key], None] = lambda key: None
        """Hears of each session that has no actor any more, and no letter waiting."""
        self.quiet = asyncio.Event()
        """Set while no turn is running or waiting."""
        self.quiet.set()
        self._children: dict[Key, _Child] = {}
        self._idle_since: OrderedDict[Key, float] = OrderedDict()
        self._leaving: set[Key] = set()
        self._awaiting_slot: deque[Key] = deque()
        self._held: dict[Key, list[Letter[Command]]] = {}
        self._sends = 0
        self._refusals = 0
        self._expiry: asyncio.TimerHandle | None = None
        self._keeps_idle = True
        self._shutting_down = False

    def stats(self) -> Stats:
        idle = len(self._idle_since)
        busy = len(self._children) - idle - len(self._leaving)
        waiting = max(0, self._sends - busy)
        cap = self._limits.max_sessions
        return Stats(busy, idle, cap, waiting, self.crashes.restarts, self._refusals)

    def is_busy(self, key: Key) -> bool:
        return key in self._children and self._children[key].sends > 0

    def hosts(self, key: Key) -> bool:
        return key in self._children or key in self._held

    async def run(self) -> None:
        async with anyio.create_task_group() as self._tasks:
            await super().run()
        if self._expiry:
            self._expiry.cancel()

    async def receive(self, letter: Letter[Inbound]) -> None:
        match message := letter.message:
            case Settled():
                self._on_settled(message)
            case MayOpen():
                try:
                    letter.reply(self.crashes.backoff(message.key))
                except HoloDeckError as error:
                    letter.fail(error)
            case Crashed():
                self.crashes.record(message.key)
                if message.key in self._idle_since:
                    self._dismiss(message.key)
            case Exited():
                self._on_exited(message.key)
            case Expire():
                self._expire()
            case Evict():
                self._dismiss(message.key)
            case HandOver():
                self._keeps_idle = False
                for key in list(self._idle_since):
                    self._dismiss(key)
            case Shutdown():
                self._shutting_down = True
                for key in list(self._children):
                    self._dismiss(key)
            case _:
                self._deliver(cast(Letter[Command], letter))
        if self._sends or self._awaiting_slot:
            self.quiet.clear()
        else:
            self.quiet.set()
        if self._shutting_down and not self._held:
            self.stop()

    # Commands

    def _deliver(self, letter: Letter[Command]) -> None:
        command, key = letter.message, letter.message.key
        child = self._children.get(key)
        if child and (not child.ref.alive or isinstance(command, Clear | Delete)):
            self._dismiss(key, Stop("cancelled"))
        if self._shutting_down:
            letter.fail(NotReadyError("The runtime is shutting down."))
        elif key in self._held:
            self._held[key].append(letter)
        elif child:
            self._forward(child, letter)
        elif isinstance(command, Send):
            self._wake(letter)
        elif isinstance(command, Clear | Delete):
            self._held[key] = []
            self._tasks.start_soon(self._watch, key, lambda: self._erase(letter))
        else:
            letter.reply(ASLEEP)

    def _forward(self, child: _Child, letter: Letter[Command]) -> None:
        try:
            child.ref.forward(letter)
        except OverloadedError:
            letter.fail(MailboxFullError(TOO_MANY_WAITING))
            return
        if isinstance(letter.message, Send):
            child.sends += 1
            self._sends += 1
            self._idle_since.pop(letter.message.key, None)

    async def _erase(self, letter: Letter[Command]) -> None:
        key = letter.message.key
        erase = erasing.clear if isinstance(letter.message, Clear) else erasing.delete
        try:
            await erase(self.store_of(key), key)
        except Exception as error:
            letter.fail(error)
        letter.reply()

    # Slots

    def _wake(self, letter: Letter[Command]) -> None:
        key, cap = letter.message.key, self._limits.max_sessions
        if len(self._children) < cap:
            self._forward(self._start(key), letter)
            return
        if len(self._leaving) <= len(self._awaiting_slot) and self._idle_since:
            self._dismiss(next(iter(self._idle_since)))
        if len(self._leaving) > len(self._awaiting_slot):  # A slot is about to come free.
            self._held[key] = [letter]
            self._awaiting_slot.append(key)
        else:
            self._refusals += 1
            letter.fail(
                CapacityError(
                    f"Maximum concurrent {self._limits.subject} ({cap}) reached. "
                    "Retry after existing sessions complete."
                )
            )

    def _start(self, key: Key) -> _Child:
        actor = SessionActor(key, Journal(self.store_of(key), key), self.ref, self._services)
        self._tasks.start_soon(self._watch, key, actor.run, name="holodeck-session")
        child = self._children[key] = _Child(actor.ref)
        return child

    async def _watch(self, key: Key, run: Callable[[], Awaitable[None]]) -> None:
        try:
            await run()
        except Exception:
            log.exception("The actor of session %r crashed.", key.id)
        finally:
            self.ref.tell(Exited(key))

    def _dismiss(self, key: Key, stop: Stop | None = None) -> None:
        if key in self._children and key not in self._leaving:
            self._leaving.add(key)
            self._idle_since.pop(key, None)
            self._held[key] = []
            self._children[key].ref.tell(stop or Stop())

    def _on_exited(self, key: Key) -> None:
        if child := self._children.pop(key, None):
            self._sends -= child.sends
            self._leaving.discard(key)
            self._idle_since.pop(key, None)
            if self._awaiting_slot:
                self._release(self._awaiting_slot.popleft())
        self._release(key)
        if not self.hosts(key):
            self.on_asleep(key)

    def _release(self, key: Key) -> None:
        for letter in self._held.pop(key, ()):
            self._deliver(letter)
        if self._shutting_down and self._awaiting_slot:
            self._release(self._awaiting_slot.popleft())

    # Idleness

    def _on_settled(self, settled: Settled) -> None:
        key, child = settled.key, self._children[settled.key]
        child.sends -= 1
        self._sends -= 1
        if settled.completed:
            self.crashes.forgive(key)
        if child.sends or key in self._leaving:
            return
        if settled.holds_backend and self._keeps_idle:
            self._idle_since[key] = time.monotonic()
            self._expiry = self._expiry or self.ref.tell_later(self._limits.idle_timeout, Expire())
        else:
            self._dismiss(key)

    def _expire(self) -> None:
        self._expiry = None
        while self._idle_since and not self._expiry:
            key, since = next(iter(self._idle_since.items()))
            if (left := since + self._limits.idle_timeout - time.monotonic()) > 0:
                self._expiry = self.ref.tell_later(left, Expire())
            else:
                self._dismiss(key)
