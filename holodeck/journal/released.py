"""Reads the records of formats that knew no runs, as today's would have been written."""

from collections.abc import Iterator

from msgspec.structs import replace

from holodeck.journal import waits
from holodeck.journal.conversation import Conversation
from holodeck.journal.records import (
    CallFinished,
    Delegated,
    Record,
    ReleasedResult,
    Resolved,
    TurnAccepted,
    Waiting,
)
from holodeck.journal.runs import OUTCOME_UNKNOWN
from holodeck.messages.values import Approval


def apply_stored(conversation: Conversation, record: Record) -> None:
    """As `Conversation.apply`, for a record of any format."""
    if isinstance(record, TurnAccepted) and not record.run_id:
        upgraded = _acceptance(conversation, record)
    elif isinstance(record, Waiting | CallFinished):
        upgraded = _call(conversation, record)
    else:
        return conversation.apply(record)
    for each in upgraded:
        conversation.apply(each)
    return None


def _acceptance(conversation: Conversation, old: TurnAccepted) -> Iterator[Record]:
    """Answers were part of the turn that brought them, and a fork left requests behind unsaid."""
    if old.parent != conversation.head:
        yield from waits.off_the_branch(conversation, old.parent, old.at)
    answered = [(w, a) for a in old.answers if (w := conversation.waits.get(a.call_id))]
    run_id = old.turn_id
    if not old.message and answered:
        run_id = answered[0][0].run.id
    elif old.withdraws and old.parent in conversation.turns:
        run_id = conversation.turns[old.parent].run.id
    yield replace(old, run_id=run_id)
    for wait, answer in answered:
        yield from waits.resolving(wait, _resolution(old, answer))
    if old.withdraws and (run := conversation.run(run_id)):
        yield from [Resolved(call_id, "withdrawn", old.at, old.turn_id) for call_id in run.waits]


def _resolution(old: TurnAccepted, answer: Approval | ReleasedResult) -> Resolved:
    resolved = Resolved(answer.call_id, "expired", old.at, old.turn_id)
    if answer.call_id in old.expired:
        return resolved
    if isinstance(answer, Approval):
        outcome = "approved" if answer.approve else "denied"
        return replace(resolved, outcome=outcome, value=answer.reason, by=old.decided_by)
    return replace(resolved, outcome="answered", value=answer.content, is_error=answer.is_error)


def _call(conversation: Conversation, old: Waiting | CallFinished) -> Iterator[Record]:
    if old.child and old.usage:
        yield Delegated(old.turn_id, old.call_id, old.child, old.usage)
    if isinstance(old, CallFinished):
        wait, log = conversation.waits.get(old.call_id), conversation.turns.get(old.turn_id)
        is_unresolved = wait and wait.call.result is None and not wait.resolution
        was_approved = wait and wait.resolution and wait.resolution.outcome == "approved"
        if log and (is_unresolved or (was_approved and old.result == waits.PASSED_OVER)):
            yield Resolved(old.call_id, "withdrawn", log.accepted.at, log.id)
        if old.result == OUTCOME_UNKNOWN:  # Format 1 has no flag.
            old = replace(old, outcome_unknown=True)
    yield old
