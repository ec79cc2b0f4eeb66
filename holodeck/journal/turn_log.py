"""One turn's state machine, without I/O: its events in order, and what follows from them.

A turn is open from its acceptance until its one `TurnEnded`, and takes no event after that. Each
of its calls moves along `_MOVES`. Only a suspended turn may end with a call still pending; any
other ending first gives the turn's open calls an error result.
"""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from holodeck.journal.records import TurnAccepted, TurnEvent
from holodeck.messages.errors import NotReadyError
from holodeck.messages.events import (
    Event,
    Reset,
    TextChunk,
    ToolFinished,
    ToolStarted,
    ToolSuspended,
    TurnEnded,
)
from holodeck.messages.exchange import Checkpoint
from holodeck.messages.values import Failure, Message, ToolCall
from holodeck.messages.views import Reply

OUTCOME_UNKNOWN = "The turn ended while this call was running. Its outcome is unknown."
NOT_RUN = "This call was not run."
INTERRUPTION = Failure.of(NotReadyError("The runtime stopped before this turn could end."))

_MOVES = {
    (None, ToolStarted),
    (None, ToolSuspended),
    ("running", ToolFinished),
    ("pending", ToolFinished),
}


class IllegalMoveError(Exception):
    """An event cannot follow those before it."""


class TurnLog:
    __slots__ = ("accepted", "calls", "checkpoint", "ending", "events")

    def __init__(self, accepted: TurnAccepted) -> None:
        self.accepted = accepted
        self.events: list[TurnEvent] = []
        self.calls: dict[str, ToolCall] = {}
        self.checkpoint: Checkpoint | None = None
        self.ending: TurnEnded | None = None

    @property
    def id(self) -> str:
        return self.accepted.turn_id

    @property
    def position(self) -> int:
        return self.events[-1].seq if self.events else 0

    @property
    def text(self) -> str:
        return "".join(event.text for event in self.events if isinstance(event, TextChunk))

    def apply(self, event: TurnEvent) -> None:
        if self.ending:
            raise IllegalMoveError(f"turn {self.id} has ended")
        if isinstance(event, TurnEnded):
            self.ending = event
        elif not isinstance(event, TextChunk):
            self.calls[event.call_id] = _moved(self.calls.get(event.call_id), event)
        self.events.append(event)

    def pending(self) -> list[ToolSuspended]:
        return [
            event
            for event in self.events
            if isinstance(event, ToolSuspended) and self.calls[event.call_id].status == "pending"
        ]

    def closing(self, ending: TurnEnded) -> list[TurnEvent]:
        """The events, not yet numbered, that end the turn in this way."""
        unfinished = [
            ToolFinished(self.id, 0, call.id, call.name, OUTCOME_UNKNOWN, is_error=True)
            for call in self.calls.values()
            if call.status == "running"
        ]
        # A call that an earlier turn suspended on goes on waiting.
        unanswered = [
            ToolFinished(self.id, 0, call.call_id, call.name, NOT_RUN, is_error=True)
            for call in self.pending()
            if ending.status != "suspended" and not call.resumed
        ]
        return [*unfinished, *unanswered, ending]

    def interruption(self) -> list[TurnEvent]:
        """The events that close the turn, once the process that ran it is gone."""
        ending = TurnEnded(self.id, 0, "interrupted", failure=INTERRUPTION)
        return numbered(self.closing(ending), self.position)

    def reply(self) -> Reply:
        if not (ending := self.ending):
            raise IllegalMoveError(f"turn {self.id} has not ended")
        return Reply(
            self.id,
            ending.status,
            self.text,
            list(self.calls.values()),
            ending.tokens_used,
            ending.execution_time,
            self.pending(),
            ending.failure,
        )

    def replies(self, later: Mapping[str, ToolCall]) -> tuple[Message, ...]:
        """The model's replies, each some text and then calls, as `later` turns have left them."""
        steps: list[tuple[list[str], list[ToolCall]]] = []
        for event in self.events:
            if isinstance(event, TextChunk):
                if not steps or steps[-1][1]:
                    steps.append(([], []))
                steps[-1][0].append(event.text)
            elif isinstance(event, ToolStarted | ToolSuspended) and not event.resumed:
                if not steps:
                    steps.append(([], []))
                steps[-1][1].append(later.get(event.call_id, self.calls[event.call_id]))
        return tuple(
            Message("assistant", "".join(text), (), tuple(calls), self._reply_id(number))
            for number, (text, calls) in enumerate(steps)
        )

    def resumed_calls(self) -> Iterator[ToolCall]:
        """This turn's word on the calls that earlier turns made."""
        for event in self.events:
            if isinstance(event, ToolStarted) and event.resumed:
                yield self.calls[event.call_id]

    def replay(self, after: int) -> list[Event]:
        """What an ended turn has to say to a listener who got as far as `after`."""
        if not (after and self.ending and self.ending.status == "interrupted"):
            return since(self.events, after)
        # The listener may be past the last text that was saved, in positions that the closing
        # events took over.
        saved = [e for e in self.events[:-1] if not _is_closing(e)]
        if saved and after <= saved[-1].seq:
            return since(self.events, after)
        return [Reset(self.id, after, self.text), *self.events[len(saved) :]]

    def _reply_id(self, number: int) -> str:
        return f"{self.id}-{number}" if number else self.id


def numbered(events: Iterable[TurnEvent], position: int) -> list[TurnEvent]:
    """The events with the positions that they take after `position`."""
    result: list[TurnEvent] = []
    for event in events:
        position += len(event.text) if isinstance(event, TextChunk) else 1
        result.append(replace(event, seq=position))
    return result


def since(events: Iterable[Event], position: int) -> list[Event]:
    """What follows `position`, even if that lies inside a chunk of text."""
    rest = [event for event in events if event.seq > position]
    if rest and isinstance(first := rest[0], TextChunk):
        rest[0] = replace(first, text=first.text[position - first.seq :])
    return rest


def _is_closing(event: TurnEvent) -> bool:
    return isinstance(event, ToolFinished) and event.result in (OUTCOME_UNKNOWN, NOT_RUN)


def _moved(call: ToolCall | None, event: ToolStarted | ToolSuspended | ToolFinished) -> ToolCall:
    status = call.status if call else None
    if (status, type(event)) not in _MOVES:
        raise IllegalMoveError(f"{type(event).__name__} for a call that is {status or 'unknown'}")
    if isinstance(event, ToolFinished):
        arguments = call.arguments if call else {}
        return ToolCall(
            event.call_id,
            event.name,
            arguments,
            "error" if event.is_error else "success",
            event.result,
        )
    started = isinstance(event, ToolStarted)
    return ToolCall(event.call_id, event.name, event.arguments, "running" if started else "pending")
