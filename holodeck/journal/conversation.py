"""A session's records folded into a tree of turns."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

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
    SummaryMade,
    TakenOver,
    TurnAccepted,
    TurnBegan,
)
from holodeck.journal.turn_log import TurnLog
from holodeck.messages.commands import START
from holodeck.messages.values import Answer, Approval
from holodeck.messages.views import TurnRecord

TITLE_LENGTH = 80
_RANDOM = re.compile(r"[a-z0-9]{20}|[a-z0-9]{4}\d[a-z]|\d[a-z][a-z0-9]{4}", re.IGNORECASE)
"""Tells a call's id that will not recur from one that counts, such as `call_0`."""


class Conversation:
    """The state that a journal's records add up to.

    Unless it `is_whole`, it lacks the turns before some point that the last summary takes in.
    """

    def __init__(self, *, is_whole: bool = True) -> None:
        self.is_whole = is_whole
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
        self.call_ids: dict[str, bool] = {}
        """Those that could recur, from the turns that it lacks as well, and if each has waited."""
        self.summaries: dict[str, SummaryMade] = {}
        """By the turn after which each was made."""
        self.head = START
        self.title = ""
        self.recalled: Recalled | None = None
        """The owner's memory as the model is shown it, once that has been read."""
        self.cleared = 0
        """How many turns came before the latest `Cleared`."""
        self.shown: dict[str, TurnRecord] = {}
        """The transcript's cache of the turns that can no longer change."""
        self.sizes: dict[str, int] = {}
        """A cache of the ended turns' sizes in tokens."""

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
            case SummaryMade():
                self.summaries[record.after] = record
                self.title, self.recalled = record.title, record.recalled
                self.call_ids.update(record.call_ids)
                for log in self.open.values():
                    log.has_more_room |= log.accepted.parent == record.after
            case _ if not self.is_whole and record.turn_id not in self.turns:
                pass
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
        if isinstance(record, CallStarted | CallSuspended) and not _RANDOM.search(record.call_id):
            has_waited = self.call_ids.get(record.call_id) or isinstance(record, CallSuspended)
            self.call_ids[record.call_id] = has_waited
        if isinstance(record, TurnAccepted | TurnBegan | ModelReplied | CallFinished):
            self.active_at = max(self.active_at, record.at)

    def restated(self, summary: SummaryMade) -> SummaryMade:
        """The record, with what a reader who begins there would otherwise not know."""
        return replace(
            summary,
            root=self.root_of(summary.after),
            title=self.title,
            call_ids=dict(self.call_ids),
            recalled=self.recalled,
            state=self.state_at(summary.after),
            agent=self.agent_at(summary.after),
        )

    def is_first(self, turn_id: str) -> bool:
        return self.is_whole and next(iter(self.turns)) == turn_id

    def ancestry(self, turn_id: str) -> Iterator[TurnLog]:
        """The turn, its parent, and so on back to the start, or to the first that is held."""
        while turn_id != START and (self.is_whole or turn_id in self.turns):
            yield (log := self.turns[turn_id])
            turn_id = log.accepted.parent

    def in_view(self, turn_id: str) -> tuple[SummaryMade | None, list[TurnLog]]:
        """The summary that holds as of this turn, and the turns that it leaves, newest first."""
        summary, logs = None, []
        for log in self.ancestry(turn_id):
            summary = summary or self.summaries.get(log.id)
            if summary and log.id == summary.through:
                break
            logs.append(log)
        return summary, logs

    def root_of(self, turn_id: str) -> str:
        """The first turn of this one's branch."""
        summary, logs = self.in_view(turn_id)
        return summary.root if summary else logs[-1].id

    def can_go_on_from(self, turn_id: str) -> bool:
        """Whether it holds all that a child of this turn would need."""
        if self.is_whole or turn_id == START:
            return True
        summary, logs = self.in_view(turn_id)
        if summary and summary.through != START:
            return summary.through in self.turns
        return bool(logs) and logs[-1].accepted.parent == START

    def can_go_on(self) -> bool:
        return all(map(self.can_go_on_from, {self.head, *self.open}))

    def forget_before(self, turn_id: str) -> None:
        """Let go of the earlier turns, up to the first that the head or an open turn needs."""
        needed = {turn_id}
        for tip in {self.head, *self.open}:
            summary, logs = self.in_view(tip)
            needed.update([log.id for log in logs], [summary.through] if summary else [])
        if not (gone := set(takewhile(lambda each: each not in needed, self.turns))):
            return
        self.is_whole, self.cleared = False, max(self.cleared - len(gone), 0)
        for by_turn in (self.turns, self.summaries, self.shown, self.sizes):
            for each in gone:
                by_turn.pop(each, None)
        for logs_by_name in (self.requests, self.answered_in, self.taken_up_in):
            for name in [name for name, log in logs_by_name.items() if log.id in gone]:
                del logs_by_name[name]
        self.suspended = {k: call for k, call in self.suspended.items() if call.turn_id not in gone}

    def widen(self, wider: "Conversation") -> None:
        """Become the same journal as folded from further back. Running turns keep their logs."""
        for logs in (wider.turns, wider.open, wider.requests, wider.answered_in, wider.taken_up_in):
            logs.update({k: self.open[log.id] for k, log in logs.items() if log.id in self.open})
        vars(self).update(vars(wider))

    def state_at(self, turn_id: str) -> dict[str, Any]:
        """What the client and the tools share, as of this turn."""
        for log in self.ancestry(turn_id):
            if (state := log.state) is not None:
                return state
            if summary := self.summaries.get(log.id):
                return summary.state
        return {}

    def agent_at(self, turn_id: str) -> str | None:
        """In a team, who had the conversation when this turn ended."""
        for log in self.ancestry(turn_id) if turn_id in self.turns else ():
            if log.began:
                return log.agent
            if summary := self.summaries.get(log.id):
                return summary.agent
        return None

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


def is_same_state(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """As JSON, where `1` is not `true`."""
    return msgspec.json.encode(one) == msgspec.json.encode(other)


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
