"""Decides what a user's rating of a reply adds to the journal."""

from itertools import islice

from holodeck.journal.conversation import Conversation
from holodeck.journal.records import Rated
from holodeck.messages.commands import Rate
from holodeck.messages.errors import InvalidRequestError, NotFoundError, SessionBusyError

MOST_CHANGES = 20
"""Each change is stored and may notify somebody, and no limit on turns or spend would stop them."""


def rated(conversation: Conversation, rate: Rate, now: float) -> list[Rated]:
    """Nothing, if the turn has this feedback already."""
    log = conversation.turns.get(rate.turn_id)
    if not log or log.id in islice(conversation.turns, conversation.cleared):
        raise NotFoundError(f"Session {rate.key.id!r} has no turn {rate.turn_id!r}.")
    if not log.ending:
        raise SessionBusyError("This reply is not finished. Rate it once it has ended.")
    before = conversation.ratings.get(log.id) or Rated(log.id, None, now)
    if before.feedback == rate.feedback:
        return []
    if rate.feedback and before.number >= MOST_CHANGES:
        raise InvalidRequestError(f"A reply's feedback can be changed {MOST_CHANGES} times.")
    was = before.feedback.rating if before.feedback else None
    return [Rated(log.id, rate.feedback, now, was, before.number + 1)]
