"""A supervisor of keyed children: it starts them on demand, caps them and expires the idle ones.

A child holds one slot from its start until its `run` returns, unless it gives it up to wait for
another (`actors.slot`). The supervisor alone hands it work and counts that work back, so it knows
without a race which children are idle. It never waits for a child: letters for a key that is on its
way in or out are held, and delivered in order afterwards.
"""

import asyncio
import logging
import time
from abc import abstractmethod
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import anyio

from actors.actor import Actor, Ref
from actors.mailbox import Letter, OverloadedError, StoppedError, Work
from actors.slot import OfferSlot, ReturnSlot, Slot, SlotGranted, SlotNeeded, WantSlot

K = TypeVar("K", bound=Hashable)

log = logging.getLogger(__name__)


class NoSlotError(Exception):
    """Every slot holds a busy child."""


@dataclass(frozen=True, slots=True)
class Done(Generic[K]):
    """From a child: it has finished so many pieces of work. Work that it found counts below 0."""

    key: K
    count: int = 1
    worth_keeping: bool = True
    """Whether it should stay once it is idle."""


@dataclass(frozen=True, slots=True)
class Evict(Generic[K]):
    """Stop this child, busy or not."""

    key: K


class HandOver:
    """Keep no idle child from now on."""


class Shutdown:
    """Stop every child, and then the supervisor."""


class Expire:
    """Stop the children that have been idle for too long."""


class Stop:
    """To a child: wind up, and return from `run`."""


@dataclass(frozen=True, slots=True)
class _Exited(Generic[K]):
    key: K


@dataclass(slots=True)
class _Child:
    ref: Ref[Any]
    work: int = 0


class Supervisor(Actor[Any], Generic[K]):
    """A subclass says how to make a child, and where each of its own letters goes."""

    def __init__(self, capacity: int, max_children: int, idle_timeout: float) -> None:
        super().__init__(capacity)
        self.max_children = max_children
        self.idle_timeout = idle_timeout
        self.refusals = 0
        self.on_asleep: Callable[[K], None] = lambda key: None
        """Hears of each key that has no child any more, and no letter waiting."""
        self.quiet = asyncio.Event()
        """Set while no work is under way or waiting."""
        self.quiet.set()
        self._children: dict[K, _Child] = {}
        self._idle_since: OrderedDict[K, float] = OrderedDict()
        self._leaving: set[K] = set()
        self._awaiting_slot: deque[K] = deque()
        self._slotless: set[K] = set()
        self._wanting: dict[K, None] = {}
        """The children that are to get a slot, in order."""
        self._offering: set[K] = set()
        self._held: dict[K, list[Letter[Any]]] = {}
        self._work = 0
        self._expiry: asyncio.TimerHandle | None = None
        self._keeps_idle = True
        self._shutting_down = False

    @abstractmethod
    def make_child(self, key: K, slot: Slot[K]) -> Actor[Any]:
        """It answers each `Work` with a `Done`, and obeys `Stop`."""

    def is_awaited(self, key: K) -> bool:
        """Whether another child waits for this one. It is never refused, and may start slotless."""
        return False

    @abstractmethod
    def route(self, letter: Letter[Any]) -> None:
        """Handle a letter that is not the supervisor's own. A held letter comes here again."""

    def load(self) -> tuple[int, int, int]:
        """How many children are busy and idle, and how much work waits behind other work."""
        idle = len(self._idle_since)
        busy = len(self._children) - idle - len(self._leaving)
        return busy, idle, max(0, self._work - busy)

    def is_busy(self, key: K) -> bool:
        return key in self._children and self._children[key].work > 0

    def is_idle(self, key: K) -> bool:
        return key in self._idle_since

    def hosts(self, key: K) -> bool:
        return key in self._children or key in self._held

    async def run(self) -> None:
        async with anyio.create_task_group() as self._tasks:
            await super().run()
        if self._expiry:
            self._expiry.cancel()

    async def receive(self, letter: Letter[Any]) -> None:
        match message := letter.message:
            case Done():
                self._on_done(message)
            case _Exited():
                self._on_exited(message.key)
            case WantSlot():
                self._wanting[message.key] = None
            case OfferSlot() if message.key in self._children:
                self._offering.add(message.key)
            case ReturnSlot():
                self._slotless.add(message.key)
                self._pass_slot_on()
            case OfferSlot():
                pass
            case Expire():
                self._expire()
            case Evict():
                self.dismiss(message.key)
            case HandOver():
                self._keeps_idle = False
                for key in list(self._idle_since):
                    self.dismiss(key)
            case Shutdown():
                self._shutting_down = True
                for key in list(self._children):
                    self.dismiss(key)
            case _:
                self.route(letter)
        if self._wanting:
            self._serve_the_wanting()
        if self._work or self._awaiting_slot:
            self.quiet.clear()
        else:
            self.quiet.set()
        if self._shutting_down and not self._held:
            self.stop()

    def deliver(self, key: K, letter: Letter[Any]) -> bool:
        """Pass a letter to the key's child. Only `Work` starts one: for others, False says so."""
        child = self._children.get(key)
        if child and not child.ref.alive:
            self.dismiss(key)
        if self._shutting_down:
            letter.fail(StoppedError())
        elif key in self._held:
            self._held[key].append(letter)
        elif child:
            self._forward(key, letter)
        elif isinstance(letter.message, Work):
            self._wake(key, letter)
        else:
            return False
        return True

    def run_instead(self, key: K, job: Callable[[], Awaitable[None]]) -> None:
        """Run a job for a key that has no child, and hold its letters. It takes no slot."""
        self._held[key] = []
        self._tasks.start_soon(self._watch, key, job)

    def dismiss(self, key: K, stop: Stop | None = None) -> None:
        if key in self._children and key not in self._leaving:
            self._leaving.add(key)
            self._idle_since.pop(key, None)
            self._held[key] = []
            self._children[key].ref.tell(stop or Stop())

    def _forward(self, key: K, letter: Letter[Any]) -> None:
        child = self._children[key]
        try:
            child.ref.forward(letter)
        except OverloadedError as error:
            letter.fail(error)
            return
        if isinstance(letter.message, Work):
            child.work += 1
            self._work += 1
            self._idle_since.pop(key, None)

    def _wake(self, key: K, letter: Letter[Any]) -> None:
        if (has_slot := self._has_free_slot()) or self.is_awaited(key):
            if not has_slot:
                self._slotless.add(key)
            actor = self.make_child(key, Slot(self.ref, key, is_held=has_slot))
            self._tasks.start_soon(self._watch, key, actor.run, name=type(actor).__name__)
            self._children[key] = _Child(actor.ref)
            self._forward(key, letter)
            return
        if self._slots_coming_free() <= 0 and self._idle_since:
            self.dismiss(next(iter(self._idle_since)))
        if self._slots_coming_free() > 0:
            self._held[key] = [letter]
            self._awaiting_slot.append(key)
        else:
            self.refusals += 1
            letter.fail(NoSlotError())

    def _has_free_slot(self) -> bool:
        return len(self._children) - len(self._slotless) < self.max_children

    def _slots_coming_free(self) -> int:
        """Less those that somebody already waits for."""
        leaving = len(self._leaving) - len(self._leaving & self._slotless)
        return leaving - len(self._awaiting_slot) - len(self._wanting)

    def _pass_slot_on(self) -> None:
        if self._awaiting_slot and self._has_free_slot():
            self._release(self._awaiting_slot.popleft())

    def _serve_the_wanting(self) -> None:
        while self._wanting and self._has_free_slot():
            del self._wanting[key := next(iter(self._wanting))]
            self._slotless.discard(key)
            self._children[key].ref.tell(SlotGranted())
        while self._slots_coming_free() < 0 and self._idle_since:
            self.dismiss(next(iter(self._idle_since)))
        while self._slots_coming_free() < 0 and self._offering:
            self._children[self._offering.pop()].ref.tell(SlotNeeded())

    async def _watch(self, key: K, run: Callable[[], Awaitable[None]]) -> None:
        try:
            await run()
        except Exception:
            log.exception("The actor of %r crashed.", key)
        finally:
            self.ref.tell(_Exited(key))

    def _on_exited(self, key: K) -> None:
        if child := self._children.pop(key, None):
            self._work -= child.work
            self._leaving.discard(key)
            self._idle_since.pop(key, None)
            self._slotless.discard(key)
            self._wanting.pop(key, None)
            self._offering.discard(key)
            self._pass_slot_on()
        self._release(key)
        if not self.hosts(key):
            self.on_asleep(key)

    def _release(self, key: K) -> None:
        for letter in self._held.pop(key, ()):
            self.route(letter)
        if self._shutting_down and self._awaiting_slot:
            self._release(self._awaiting_slot.popleft())

    def _on_done(self, done: Done[K]) -> None:
        key, child = done.key, self._children[done.key]
        child.work -= done.count
        self._work -= done.count
        if child.work or key in self._leaving:
            return
        if done.worth_keeping and self._keeps_idle:
            self._idle_since[key] = time.monotonic()
            self._expiry = self._expiry or self.ref.tell_later(self.idle_timeout, Expire())
        else:
            self.dismiss(key)

    def _expire(self) -> None:
        self._expiry = None
        while self._idle_since and not self._expiry:
            key, since = next(iter(self._idle_since.items()))
            if (left := since + self.idle_timeout - time.monotonic()) > 0:
                self._expiry = self.ref.tell_later(left, Expire())
            else:
                self.dismiss(key)
