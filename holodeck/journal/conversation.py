"""A session's records folded into a tree of turns, and the questions asked of it. No I/O."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal

from msgspec.structs import replace

from holodeck.journal.records import BackendSaved, Cleared, Record, TurnAccepted
from holodeck.journal.turn_log import NOT_RUN, TurnLog
from holodeck.messages.commands import START
from holodeck.messages.events import ToolSuspended
from holodeck.messages.exchange import Checkpoint, PastTurn
from holodeck.messages.values import Answer, Message, ToolCall
from holodeck.messages.views import Transcript, TurnRecord

TITLE_LENGTH = 80


class Conversation:
    def __init__(self) -> None:
        self.turns: dict[str, TurnLog] = {}
        self.open: dict[str, TurnLog] = {}
        self.requests: dict[str, TurnLog] = {}
        self.answered_in: dict[str, TurnLog] = {}
        """The latest turn that brought an answer, by the id of the call."""
        self.head = START
        self.title = ""
        self._cleared = 0
        self._final: dict[str, TurnRecord] = {}

    def apply(self, record: Record) -> None:
        match record:
            case TurnAccepted(turn_id=turn_id):
                log = self.turns[turn_id] = self.open[turn_id] = TurnLog(record)
                self.head = turn_id
                if record.request_id is not None:
                    self.requests[record.request_id] = log
                self.answered_in.update((answer.call_id, log) for answer in record.answers)
            case BackendSaved():
                self.turns[record.turn_id].checkpoint = Checkpoint(record.data)
            case Cleared():
                self.head, self._cleared = START, len(self.turns)
            case _:
                log = self.turns[record.turn_id]
                log.apply(record)
                if log.ending:
                    del self.open[log.id]
        self.title = titled(self.title, [record])

    def is_first(self, turn_id: str) -> bool:
        return next(iter(self.turns)) == turn_id

    def ancestry(self, turn_id: str) -> Iterator[TurnLog]:
        """The turn, its parent, and so on back to the start."""
        while turn_id != START:
            yield (log := self.turns[turn_id])
            turn_id = log.accepted.parent

    def waiting_calls(self, turn_id: str) -> list[tuple[ToolSuspended, Answer | None]]:
        """The calls that are suspended as of this turn, each with the answer that it has had.

        An answer whose turn was cut short before it could act is void, and can be given again.
        """
        unsettled: list[TurnLog] = []
        for log in self.ancestry(turn_id):
            if log.ending and log.ending.status == "completed":
                break
            unsettled.append(log)
        calls: dict[str, ToolSuspended] = {}
        answers: dict[str, Answer] = {}
        for log in reversed(unsettled):
            for call in log.pending():
                calls.setdefault(call.call_id, call)
            for resumed in log.resumed_calls():
                calls.pop(resumed.id, None)
            if not log.ending or log.ending.status == "suspended":
                answers.update((answer.call_id, answer) for answer in log.accepted.answers)
        return [(call, answers.get(call_id)) for call_id, call in calls.items()]

    def history(self, turn_id: str, approved: Collection[str]) -> list[PastTurn]:
        """What the model should know as the turn begins."""
        return [
            PastTurn(
                [*filter(None, [turn.message]), *(_settled(m, approved) for m in turn.replies)],
                self.turns[turn.id].checkpoint,
            )
            for turn in self._branch(turn_id, live=[turn_id])[:-1]
            # A message that the provider refused outright would spoil every later request.
            if turn.replies or turn.status != "failed"
        ]

    def transcript(self, live: Sequence[str]) -> Transcript | None:
        """`live` holds the running and queued turns. Other open turns show as interrupted."""
        if not self.turns:
            return None
        branch = self._branch(self.head, live)
        shown = {turn.id for turn in branch}
        forks = [
            self._record(log, {}, live)
            for log in islice(self.turns.values(), self._cleared, None)
            if log.id not in shown
        ]
        pending = [call for call, answer in self.waiting_calls(self.head) if answer is None]
        return Transcript(self.title, branch, forks, pending, busy=bool(live))

    def _branch(self, turn_id: str, live: Sequence[str]) -> list[TurnRecord]:
        later: dict[str, ToolCall] = {}
        branch = []
        for log in self.ancestry(turn_id):
            branch.append(self._record(log, later, live))
            if log.calls:
                later.update((call.id, call) for call in log.resumed_calls())
        return branch[::-1]

    def _record(self, log: TurnLog, later: dict[str, ToolCall], live: Sequence[str]) -> TurnRecord:
        if final := self._final.get(log.id):
            return final
        accepted, ending = log.accepted, log.ending
        if not ending and log.id not in live:
            log = _as_interrupted(log)
        record = TurnRecord(
            log.id,
            accepted.parent,
            log.ending.status if log.ending else _open_status(log.id, live),
            accepted.message,
            log.replies(later),
            log.ending.failure if log.ending else None,
        )
        if ending and ending.status != "suspended":
            self._final[log.id] = record
        return record


def titled(title: str, records: Iterable[Record]) -> str:
    """The title after these records: the start of the first message."""
    for record in records:
        if isinstance(record, Cleared):
            title = ""
        elif not title and isinstance(record, TurnAccepted) and (message := record.message):
            words = message.content[: 4 * TITLE_LENGTH].split() or [f.name for f in message.files]
            title = " ".join(words)[:TITLE_LENGTH]
    return title


def _open_status(turn_id: str, live: Sequence[str]) -> Literal["running", "queued"]:
    return "running" if turn_id == live[0] else "queued"


def _as_interrupted(log: TurnLog) -> TurnLog:
    copy = TurnLog(log.accepted)
    for event in [*log.events, *log.interruption()]:
        copy.apply(event)
    return copy


def _settled(reply: Message, approved: Collection[str]) -> Message:
    """Providers refuse a history in which a call has no result."""
    calls = [
        replace(call, status="error", result=NOT_RUN)
        if call.result is None and call.id not in approved
        else call
        for call in reply.tool_calls
    ]
    return replace(reply, tool_calls=tuple(calls)) if calls else reply
