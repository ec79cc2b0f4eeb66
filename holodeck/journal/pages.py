"""Which turns a page of the transcript shows."""

from itertools import islice

from msgspec import Struct

from holodeck.journal.conversation import Conversation
from holodeck.journal.runs import TurnLog
from holodeck.messages.commands import START, Read
from holodeck.messages.errors import NotFoundError


class Page(Struct, frozen=True):
    """Each list is oldest first."""

    turns: list[TurnLog]
    forks: list[TurnLog]
    """The other children of the page's turns' parents, and their descendants."""

    @property
    def earlier(self) -> str | None:
        return self.turns[0].id if self.turns and self.turns[0].accepted.parent != START else None


def page(conversation: Conversation, read: Read) -> Page:
    uncleared = list(islice(conversation.turns.values(), conversation.cleared, None))
    tip = latest_below(conversation, read.branch) if read.branch else conversation.head
    if read.last and read.last not in (log.id for log in uncleared):
        raise NotFoundError(f"This conversation has no turn {read.last!r}.")
    branch = list(conversation.ancestry(read.last or tip))[::-1]
    ids = [log.id for log in branch]
    if read.before and read.before not in ids:
        raise NotFoundError(f"This branch of the conversation has no turn {read.before!r}.")
    end = ids.index(read.before) if read.before else len(ids)
    turns = branch[max(end - read.limit, 0) if read.limit else 0 : end]
    on_branch, parents, forks = set(ids), {log.accepted.parent for log in turns}, []
    for log in uncleared:
        if log.accepted.parent in parents and log.id not in on_branch:
            parents.add(log.id)
            forks.append(log)
    return Page(turns, forks)


def is_held(conversation: Conversation, read: Read) -> bool:
    """Whether a conversation that lacks its older turns has the page, and so all its forks."""
    if conversation.head == START:
        return True
    try:
        turns = page(conversation, read).turns
    except NotFoundError:
        return False
    return bool(turns) and turns[0].accepted.parent in conversation.turns


def latest_below(conversation: Conversation, turn_id: str) -> str:
    """The end of the latest branch that has this turn."""
    if turn_id == conversation.head != START:
        return turn_id
    below: dict[str, None] = {}
    for log in islice(conversation.turns.values(), conversation.cleared, None):
        if log.id == turn_id or log.accepted.parent in below:
            below[log.id] = None
    if not below:
        raise NotFoundError(f"This conversation has no turn {turn_id!r}.")
    return next(reversed(below))
