"""One case's exchanges while it runs, and how the tasks that ask a model find them."""

from collections import deque
from collections.abc import Iterable
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field

from msgspec.structs import replace

from holodeck.messages.errors import BackendSessionError
from holodeck.recordings import difference
from holodeck.recordings.cleaning import Cleaner
from holodeck.recordings.format import Exchange, Reply, Request
from holodeck.recordings.vectors import Vectors


class Tape:
    """It replays `recorded`, or without that it records."""

    def __init__(self, cleaner: Cleaner, recorded: Iterable[Exchange] | None) -> None:
        self._cleaner = cleaner
        self.is_replay = recorded is not None
        self.exchanges = list(recorded or ())
        """In a replay, those that are still to come."""
        self.fault: str | None = None
        """Why the case cannot be recorded, or how it has left its recording."""

    def lenient(self) -> "Tape":
        """The same tape, for requests whose failure is no fault of the case."""
        return copy(self)

    def put_in(self, exchange: Exchange) -> None:
        self.exchanges.append(self._cleaner.clean(exchange))

    def take_out(self, request: Request) -> Exchange:
        """Matched by content, since calls that run side by side come in any order."""
        request, waiting = self._cleaner.clean(request), [each.request for each in self.exchanges]
        if request in waiting:
            return self._cleaner.restore(self.exchanges.pop(waiting.index(request)))
        if closest := difference.nearest(request, waiting):
            changes = difference.between_requests(closest, request)
            raise self.departure(f"A request differs from its recording.\n{changes}")
        news = difference.between("message", None, request.message)
        raise self.departure(f"A request to {request.model} was not recorded.\n{news}")

    def sequel(self, request: Request) -> Iterable[Reply]:
        """A reply with a match ended its exchange, which its redacted recording does not do."""
        going_on = replace(request, message="", files=())
        waiting = [each.request for each in self.exchanges]
        is_there = self._cleaner.redacts and self._cleaner.clean(going_on) in waiting
        return self.take_out(going_on).replies if is_there else ()

    def departure(self, fault: str) -> BackendSessionError:
        """Noted here too, since a tool or a judge may make little of the error."""
        self.fault = self.fault or fault
        return BackendSessionError(fault)


class Take:
    """The replies to one message, which a backend adds to or draws on."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self.is_replay = tape.is_replay
        self.request: Request | None = None
        self.replies = deque[Reply]()

    def begin(self, request: Request) -> None:
        self.request = request
        if self.is_replay:
            self.replies += self._tape.take_out(request).replies

    def next_reply(self, within: str | None = None) -> Reply:
        if self.request and not self.replies:
            self.replies += self._tape.sequel(self.request)
        for reply in self.replies:
            if reply.within == within:
                self.replies.remove(reply)
                return reply
        raise self._tape.departure("The model was asked more often than in the recording.")

    def end(self) -> None:
        if self.request and not self.is_replay:
            self._tape.put_in(Exchange(self.request, tuple(self.replies)))


@dataclass
class Deck:
    """What the cases of a run share while it records or replays."""

    is_replay: bool
    vectors: Vectors
    tapes: dict[str, Tape] = field(default_factory=dict)
    """By the family of sessions that a case's conversation heads."""


current_deck = ContextVar[Deck | None]("deck", default=None)
current_tape = ContextVar[Tape | None]("tape", default=None)


def is_replaying() -> bool:
    """If so, no provider may be reached, and no key is needed."""
    return (deck := current_deck.get()) is not None and deck.is_replay


def share_tape(family: str) -> None:
    """Let the sessions of this family use this task's tape, if it has one."""
    if (deck := current_deck.get()) and (tape := current_tape.get()):
        deck.tapes[family] = tape
