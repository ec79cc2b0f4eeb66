"""One turn's state machine: its records in order, and the state that follows from them.

A turn is open from its acceptance until its one `TurnClosed`, and takes no record after that. Each
of its calls moves along `_MOVES`.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from holodeck.journal.records import (
    BackendSaved,
    CallFinished,
    CallRecord,
    CallStarted,
    CallSuspended,
    HandedOff,
    ModelAsked,
    ModelReplied,
    Reasoned,
    Rewound,
    TextSaid,
    TurnAccepted,
    TurnBegan,
    TurnClosed,
    TurnEntry,
)
from holodeck.messages.exchange import Checkpoint
from holodeck.messages.values import Source, ToolCall
from holodeck.messages.views import Usage

OUTCOME_UNKNOWN = "The turn ended while this call was running. Its outcome is unknown."
NOT_RUN = "This call was not run."

_MOVES = {
    (None, CallStarted),
    (None, CallSuspended),
    ("running", CallSuspended),
    ("running", CallFinished),
    ("pending", CallFinished),
}
_NOTHING = Usage()


class IllegalMoveError(Exception):
    """A record cannot follow those before it."""


class TurnLog:
    """What the journal holds of one turn, less what has been taken back."""

    __slots__ = (
        "accepted",
        "acted",
        "agent",
        "began",
        "began_at",
        "calls",
        "checkpoint",
        "ending",
        "has_more_room",
        "owes_break",
        "position",
        "records",
        "spent",
    )

    def __init__(self, accepted: TurnAccepted) -> None:
        self.accepted = accepted
        self.records: list[TurnEntry] = []
        self.calls: dict[str, ToolCall] = {}
        self.position = 0
        self.spent = _NOTHING
        self.began: TurnBegan | None = None
        """The latest attempt."""
        self.agent: str | None = None
        """In a team, who has the conversation."""
        self.began_at = 0.0
        """When the first attempt did."""
        self.acted = False
        """Whether the latest attempt has said anything, or made a call."""
        self.has_more_room = False
        """Whether a summary has been made for it since the latest attempt began."""
        self.owes_break = False
        """Whether a call has been made since it last said something."""
        self.checkpoint: Checkpoint | None = None
        self.ending: TurnClosed | None = None

    @property
    def id(self) -> str:
        return self.accepted.turn_id

    @property
    def text(self) -> str:
        return "".join(record.text for record in self.records if isinstance(record, TextSaid))

    @property
    def reasoning(self) -> str:
        return "".join(record.text for record in self.records if isinstance(record, Reasoned))

    @property
    def sources(self) -> tuple[Source, ...]:
        return tuple(dict.fromkeys(each for call in self.calls.values() for each in call.sources))

    @property
    def state(self) -> dict[str, Any] | None:
        """The conversation's as this turn leaves it, if it has changed that."""
        ends = (each for each in reversed(self.records) if isinstance(each, CallFinished))
        return next((end.state for end in ends if end.state is not None), self.accepted.state)

    def apply(self, record: TurnEntry) -> None:
        if self.ending:
            raise IllegalMoveError(f"turn {self.id} has ended")
        match record:
            case TurnBegan():
                self.has_more_room = False
                self.began, self.began_at, self.acted = record, self.began_at or record.at, False
                self.spent += Usage(0, record.usage, record.cost_usd)
                self.agent = record.agent
                return
            case ModelAsked():
                return
            case BackendSaved():
                self.checkpoint = Checkpoint(record.data)
                return
            case ModelReplied():
                self.spent += Usage(0, record.usage, record.cost_usd)
                self.records.append(record)
                return
            case TextSaid():
                self.acted, self.owes_break = True, False
            case CallStarted() | CallSuspended() | CallFinished():
                if isinstance(record, CallFinished) and record.result == OUTCOME_UNKNOWN:
                    record = replace(record, outcome_unknown=True)  # Format 1 has no flag.
                self.owes_break = self.owes_break or (
                    record.call_id not in self.calls and self._has_spoken()
                )
                self.calls[record.call_id] = _moved(self.calls.get(record.call_id), record)
                self.acted = True
                if not isinstance(record, CallStarted) and record.usage:
                    self.spent += record.usage
            case HandedOff():
                self.agent = record.agent
            case Rewound():
                del self.records[len(self.records) - len(self.loose_end()) :]
                self.owes_break = self._has_spoken()
            case TurnClosed():
                self.ending = record
        self.position = record.seq
        self.records.append(record)

    def _has_spoken(self) -> bool:
        return TextSaid in map(type, self.records)

    def loose_end(self) -> list[TurnEntry]:
        """The records after the last that concerns a call: what a cut request would lose."""
        start = len(self.records)
        while start and not _concerns_call(self.records[start - 1]):
            start -= 1
        return self.records[start:]

    def pending(self) -> list[CallSuspended]:
        return [
            record
            for record in self.records
            if isinstance(record, CallSuspended) and self.calls[record.call_id].status == "pending"
        ]

    def running(self) -> list[CallStarted]:
        return [
            record
            for record in self.records
            if isinstance(record, CallStarted) and self.calls[record.call_id].status == "running"
        ]

    def resumed_calls(self) -> Iterator[ToolCall]:
        """This turn's word on the calls that earlier turns made."""
        for record in self.records:
            if isinstance(record, CallStarted) and record.resumed:
                yield self.calls[record.call_id]


def makes_call(record: CallStarted | CallSuspended) -> bool:
    """Whether this is the first that the conversation hears of the call."""
    return not (record.resumed or (isinstance(record, CallSuspended) and record.needs == "agent"))


def _concerns_call(record: TurnEntry) -> bool:
    if isinstance(record, ModelReplied):
        return bool(record.calls)
    return isinstance(record, CallRecord | HandedOff)


def _moved(call: ToolCall | None, record: CallRecord) -> ToolCall:
    status = call.status if call else None
    if (status, type(record)) not in _MOVES:
        raise IllegalMoveError(f"{type(record).__name__} for a call that is {status or 'unknown'}")
    if isinstance(record, CallFinished):
        return ToolCall(
            record.call_id,
            record.name,
            call.arguments if call else {},
            "error" if record.is_error else "success",
            record.result,
            record.outcome_unknown,
            record.images,
            sources=record.sources,
            agent=call.agent if call else None,
            child=record.child or (call.child if call else None),
        )
    made = record.call_id, record.name, record.arguments
    if isinstance(record, CallStarted):
        return ToolCall(*made, "running", agent=record.agent)
    return ToolCall(*made, "pending", agent=record.agent, child=record.child)
