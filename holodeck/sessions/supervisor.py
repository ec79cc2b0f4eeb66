"""The sessions' supervisor: the only one to start or stop their actors.

Slots, idleness and held letters are `actors.Supervisor`'s. This adds the sessions' commands.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from msgspec import Struct

import actors
from actors import Asks, Letter, Slot
from holodeck.admin import erasing
from holodeck.messages.commands import ASLEEP, Clear, Command, Delete
from holodeck.messages.errors import SessionBusyError
from holodeck.messages.keys import Key
from holodeck.messages.views import Stats
from holodeck.sessions.actor import CancelAndStop, SessionActor
from holodeck.sessions.services import Services
from holodeck.storage.journal import Journal

MAILBOX_CAPACITY = 100_000
MOST_TURNS_TO_MOVE = 16
"""To read a longer conversation costs another node more than to relay one of its turns."""


@dataclass(frozen=True, slots=True)
class Limits:
    max_sessions: int
    idle_timeout: float
    subject: str
    """What a refusal calls the things that are capped."""
    has_subprocesses: bool = False


class Vacate(Struct, Asks[bool], frozen=True):
    """Put the session to sleep if it is idle and cheap to wake. The reply says that it sleeps."""

    key: Key


class Supervisor(actors.Supervisor[Key]):
    """Routes each command to its session's actor."""

    def __init__(
        self, limits: Limits, services: Services, journal_of: Callable[[Key], Journal]
    ) -> None:
        super().__init__(MAILBOX_CAPACITY, limits.max_sessions, limits.idle_timeout)
        self.journal_of = journal_of
        self._services = services
        self._journals: WeakValueDictionary[Key, Journal] = WeakValueDictionary()
        self.set_limits(limits)

    def set_limits(self, limits: Limits) -> None:
        self.limits, self.slots = limits, limits.max_sessions
        self._services.places.refusal = (
            f"Maximum concurrent {limits.subject} ({limits.max_sessions}) reached. "
            "Retry after existing sessions complete."
        )

    def stats(self) -> Stats:
        busy, idle, waiting = self.load()
        restarts, refusals = self._services.crashes.restarts, self._services.places.refusals
        return Stats(busy, idle, self.slots, waiting, restarts, refusals)

    def make_child(self, key: Key, slot: Slot[Key]) -> SessionActor:
        journal = self._journals[key] = self.journal_of(key)
        return SessionActor(journal, self.ref, slot, self._services)

    def group_of(self, key: Key) -> str:
        return key.owner

    def is_helper(self, key: Key) -> bool:
        return key.is_child

    def route(self, letter: Letter[Any]) -> None:
        match message := letter.message:
            case Clear() | Delete():
                self._erase(letter)
            case _ if isinstance(message, Command):
                if not self.deliver(message.key, letter):
                    letter.reply(ASLEEP)
            case Vacate():
                self._vacate(letter)
            case _:
                self.unhandled(letter)

    def _vacate(self, letter: Letter[Vacate]) -> None:
        """The letter is held while the actor goes, and comes here again."""
        key = letter.message.key
        if (
            self.is_idle(key)
            and not self.limits.has_subprocesses
            and len(self._journals[key].conversation.turns) <= MOST_TURNS_TO_MOVE
        ):
            self.dismiss(key)
            self.deliver(key, letter)
        else:
            letter.reply(not self.hosts(key))

    def _erase(self, letter: Letter[Clear | Delete]) -> None:
        """The actor goes first. The letter is held meanwhile, and comes here again."""
        command, key = letter.message, letter.message.key
        if isinstance(command, Delete) and command.unused_since is not None and self.is_busy(key):
            return letter.fail(SessionBusyError(erasing.IN_USE))
        self.dismiss(key, CancelAndStop())
        if not self.deliver(key, letter):
            self.run_instead(key, partial(self._erase_now, letter))
        return None

    async def _erase_now(self, letter: Letter[Clear | Delete]) -> None:
        command = letter.message
        try:
            journal = self.journal_of(command.key)
            if isinstance(command, Clear):
                await erasing.clear(journal, self._services.host())
            else:
                await self._services.seam.before_delete(command.key)
                await erasing.delete(journal, command, self._services.host())
                await self._services.seam.after_delete(command.key)
        except Exception as error:
            letter.fail(error)
        letter.reply()
