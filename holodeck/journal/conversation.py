"""A session's records folded into a tree of turns."""

from collections.abc import Iterable, Iterator

from holodeck.journal.records import (
    CallFinished,
    CallStarted,
    CallSuspended,
    Cleared,
    ModelAsked,
    ModelReplied,
    Recalled,
    Record,
    Renamed,
    TakenOver,
    TurnAccepted,
    TurnBegan,
)
from holodeck.journal.turn_log import TurnLog
from holodeck.messages.commands import START
from holodeck.messages.values import Answer, Approval
from holodeck.messages.views import TurnRecord

TITLE_LENGTH = 80


class Conversation:
    """The state that a journal's records add up to."""

    def __init__(self) -> None:
        self.turns: dict[str, TurnLog] = {}
        self.open: dict[str, TurnLog] = {}
        """The pending work, in the order in which it runs."""
        self.holder = ""
        """The process that is to run it."""
        self.active_at = 0.0
        self.requests: dict[str, TurnLog] = {}
        self.answered_in: dict[str, TurnLog] = {}
        """The latest turn that brought an answer, by the id of the call."""
        self.suspended: dict[str, CallSuspended] = {}
        """Every call that has ever waited, as it first did."""
        self.taken_up_in: dict[str, TurnLog] = {}
        """The turn, on whichever branch, that first ran or denied each of those."""
        self.briefing = "", ""
        """The blobs that the latest request named, and that the store therefore has."""
        self.head = START
        self.title = ""
        self.recalled: Recalled | None = None
        """The owner's memory as the model is shown it, once that has been read."""
        self.cleared = 0
        """How many turns came before the latest `Cleared`."""
        self.shown: dict[str, TurnRecord] = {}
        """The transcript's cache of the turns that can no longer change."""

    def apply(self, record: Record) -> None:
        match record:
            case TurnAccepted(turn_id=turn_id):
                log = self.turns[turn_id] = self.open[turn_id] = TurnLog(record)
                self.head, self.holder = turn_id, record.process
                if record.request_id is not None:
                    self.requests[record.request_id] = log
                self.answered_in.update((answer.call_id, log) for answer in record.answers)
                self.title = titled(self.title, [record])
            case TakenOver():
                self.holder = record.process
            case Cleared():
                self.head, self.cleared, self.title = START, len(self.turns), ""
                self.recalled = None
            case Renamed():
                self.title = record.title
            case Recalled():
                self.recalled = record
            case _:
                log = self.turns[record.turn_id]
                log.apply(record)
                if log.ending:
                    del self.open[log.id]
                elif isinstance(record, CallSuspended):
                    self.suspended.setdefault(record.call_id, record)
                elif isinstance(record, ModelAsked):
                    self.briefing = record.briefing
                elif isinstance(record, CallStarted) and record.resumed:
                    self.taken_up_in.setdefault(record.call_id, log)
        if isinstance(record, TurnAccepted | TurnBegan | ModelReplied | CallFinished):
            self.active_at = max(self.active_at, record.at)

    def is_first(self, turn_id: str) -> bool:
        return next(iter(self.turns)) == turn_id

    def ancestry(self, turn_id: str) -> Iterator[TurnLog]:
        """The turn, its parent, and so on back to the start."""
        while turn_id != START:
            yield (log := self.turns[turn_id])
            turn_id = log.accepted.parent

    def waiting_calls(self, turn_id: str) -> list[tuple[CallSuspended, Answer | None]]:
        """The calls that are suspended as of this turn, each with the answer that it has had.

        An answer whose turn was cut short before it could act is void, and can be given again.
        A call to an agent needs none of its own: it goes on once the others have theirs.
        """
        unsettled: list[TurnLog] = []
        for log in self.ancestry(turn_id):
            if log.ending and log.ending.status == "completed":
                break
            unsettled.append(log)
        calls: dict[str, CallSuspended] = {}
        answers: dict[str, Answer] = {}
        for log in reversed(unsettled):
            for resumed in log.resumed_calls():
                calls.pop(resumed.id, None)
            for call in log.pending():
                calls.setdefault(call.call_id, call)
            if not log.ending or log.ending.status == "suspended":
                answers.update((answer.call_id, answer) for answer in log.accepted.answers)
        answers |= {id_: Approval(id_, True) for id_, c in calls.items() if c.needs == "agent"}
        return [(call, answers.get(call_id)) for call_id, call in calls.items()]


def titled(title: str, records: Iterable[Record]) -> str:
    """The title after these records: the start of the first message, unless it is renamed."""
    for record in records:
        if isinstance(record, Cleared):
            title = ""
        elif isinstance(record, Renamed):
            title = record.title
        elif not title and isinstance(record, TurnAccepted) and (message := record.message):
            words = message.content[: 4 * TITLE_LENGTH].split() or [f.name for f in message.files]
            title = " ".join(words)[:TITLE_LENGTH]
    return title
