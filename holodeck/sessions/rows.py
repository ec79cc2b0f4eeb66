"""The rows by which a session is found: its open work, and its requests for approval."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from holodeck.journal.conversation import Conversation
from holodeck.journal.records import (
    CallFinished,
    CallStarted,
    CallSuspended,
    Cleared,
    Record,
    SummaryMade,
    TakenOver,
    TurnAccepted,
    TurnClosed,
)
from holodeck.sessions import children
from holodeck.store import Key, Row

OPEN_WORK = "open"
"""A row for each session that has turns to resume, ordered by who holds them."""
EXPIRIES = "expiries"
"""A row for each unanswered request that expires, ordered by when."""
REQUESTS = "requests"
"""A row for each request id from before a summary, which a session that wakes does not read."""


def role_inbox(role: str) -> str:
    """The table of the requests that this role may answer, oldest first."""
    return f"approvers/{role}"


def own_inbox(owner: str) -> str:
    return f"approvals/{owner}"


def sortable(at: float) -> str:
    return f"{at:019.6f}"


def open_work(key: Key, holder: str) -> Row:
    return Row(OPEN_WORK, f"{holder}/{_unique(key)}")


def of_request(key: Key, request_id: str) -> Row:
    return Row(REQUESTS, _unique(key, request_id))


def changes(
    key: Key, conversation: Conversation, batch: Sequence[Record]
) -> tuple[list[Row], list[Row]]:
    """The rows that a batch adds, and those that it removes."""
    added = {
        of_request(key, request_id)
        for record in batch
        if isinstance(record, SummaryMade)
        for request_id in _passed_requests(conversation, record)
    }
    if key.is_child:  # Its parent resumes its turns, and shows its requests.
        return [*added] if conversation.turns else [children.row_of(key)], []
    removed: set[Row] = set()
    for record in batch:
        match record:
            case CallSuspended(resumed=False):
                added.update(_of_requests(key, [record]))
            case CallStarted() | CallFinished() if record.call_id in conversation.suspended:
                removed.update(_of_requests(key, [conversation.suspended[record.call_id]]))
            case Cleared() | TurnAccepted() if conversation.suspended:
                before = set(waiting(key, conversation, conversation.head))
                parent = record.parent if isinstance(record, TurnAccepted) else None
                after = set(waiting(key, conversation, parent)) if parent else set()
                added, removed = added | after - before, removed | before - after
    before_holder, after_holder = _holder(conversation, ()), _holder(conversation, batch)
    if before_holder != after_holder:
        added.update([open_work(key, after_holder)] if after_holder else ())
        removed.update([open_work(key, before_holder)] if before_holder else ())
    return list(added), list(removed)


def waiting(key: Key, conversation: Conversation, turn_id: str) -> Iterator[Row]:
    """The rows of the requests that wait as of this turn."""
    return _of_requests(key, (call for call, _ in conversation.waiting_calls(turn_id)))


def _passed_requests(conversation: Conversation, summary: SummaryMade) -> list[str]:
    """The ids from before this summary's last turn, less those before an earlier one's."""
    earlier = {each.through for each in conversation.summaries.values()}
    passed: list[str] = []
    for log in conversation.turns.values():
        if log.id in earlier:
            passed.clear()
        if log.id == summary.through:
            return passed
        if log.accepted.request_id is not None:
            passed.append(log.accepted.request_id)
    return []


def _of_requests(key: Key, calls: Iterable[CallSuspended]) -> Iterator[Row]:
    for call in calls:
        if call.needs == "approval":
            unique, value = _unique(key, call.call_id), call.call_id.encode()
            for table in [*map(role_inbox, call.approvers)] or [own_inbox(key.owner)]:
                yield Row(table, f"{sortable(call.at)}/{unique}", value)
            if call.expires_at is not None:
                yield Row(EXPIRIES, f"{sortable(call.expires_at)}/{unique}", value)


def _holder(conversation: Conversation, batch: Sequence[Record]) -> str | None:
    """Who holds resumable turns once the batch is stored, if there are any."""
    holder = conversation.holder
    turns = {log.id for log in conversation.open.values() if log.accepted.resumable}
    for record in batch:
        if isinstance(record, TurnAccepted | TakenOver):
            holder = record.process
        if isinstance(record, TurnAccepted) and record.resumable:
            turns.add(record.turn_id)
        elif isinstance(record, TurnClosed):
            turns.discard(record.turn_id)
    return holder if turns else None


def _unique(key: Key, *more: str) -> str:
    return hashlib.blake2s(
        "\n".join([key.owner, key.id, *more]).encode(), digest_size=12
    ).hexdigest()
