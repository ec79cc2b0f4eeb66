"""What it means for a conversation that a person has it in place of the model.

| What comes while a person has it | What becomes of it                                        |
|----------------------------------|-----------------------------------------------------------|
| A turn that was open             | It is `Silenced`, and ends once its running calls have    |
| The user's message               | A silenced turn, which ends unanswered                    |
| An answer to a wait, or its end  | A silenced turn. The release opens another to act on it   |
| The person's message             | A turn of their own, whole in one batch                   |
| An edit, a fork or a resume      | It is refused, since it would ask the model or hide words |
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from ulid import ULID

from holodeck.journal import admission
from holodeck.journal.admission import Admission, Arrival
from holodeck.journal.conversation import Conversation
from holodeck.journal.positions import numbered
from holodeck.journal.records import (
    PersonChanged,
    Record,
    Silenced,
    TextSaid,
    TurnAccepted,
    TurnClosed,
)
from holodeck.messages.commands import Attend, Request
from holodeck.messages.errors import NotFoundError, SessionBusyError
from holodeck.messages.views import Takeover


def admit(conversation: Conversation, request: Request, arrival: Arrival) -> Admission:
    """As `admission.admit`, whoever has the conversation."""
    if not conversation.is_with_person:
        return admission.admit(conversation, request, arrival)
    # It waits for no turn, and so has no reason to cut short the calls that are finishing.
    admitted = admission.admit(conversation, replace(request, on_busy="enqueue"), arrival)
    first = next((each for each in admitted.records if isinstance(each, TurnAccepted)), None)
    if first and (first.resumes or first.parent != conversation.head):
        raise SessionBusyError(
            "A person has this conversation, so nothing in it can be edited, answered anew or "
            "resumed for now. Send a new message instead.",
            retriable=False,
        )
    return replace(admitted, records=silenced(conversation, admitted.records))


def silenced(conversation: Conversation, batch: Sequence[Record]) -> list[Record]:
    """The batch, in which no turn opens for the model if a person has the conversation."""
    opened = (r for r in batch if isinstance(r, TurnAccepted) and conversation.is_with_person)
    return [*batch, *(Silenced(each.turn_id) for each in opened if not each.withdraws)]


def attend(conversation: Conversation, command: Attend, arrival: Arrival) -> list[Record]:
    """The records of an act, of which there are none if it is done already."""
    if not conversation.turns:
        raise NotFoundError(f"No session has the id {command.key.id!r}.")
    before, now = conversation.takeover, arrival.now
    match command.act:
        case "request" if not before:
            return [PersonChanged(Takeover("requested", now, reason=command.text))]
        case "take" if not (before and before.by == command.by):
            taken = Takeover("active", now, command.by, before.reason if before else "")
            speaking = (log for log in conversation.open.values() if not log.is_silenced)
            ids = (log.id for log in speaking if not log.accepted.withdraws)
            return [PersonChanged(taken), *map(Silenced, ids)]
        case "say" if command.turn_id not in conversation.turns:
            return _said(conversation, command, arrival)
        case "release" if before:
            deferred = _deferred(conversation, arrival) if conversation.is_with_person else ()
            return [PersonChanged(None), *deferred]
    return []


def _said(conversation: Conversation, command: Attend, arrival: Arrival) -> list[Record]:
    if not conversation.is_with_person:
        raise SessionBusyError(
            "The agent has this conversation. Take it over before you write in it.", retriable=False
        )
    turn_id = command.turn_id
    accepted = TurnAccepted(
        turn_id,
        parent=conversation.head,
        run_id=turn_id,
        at=arrival.now,
        process=arrival.process,
        person=command.by,
    )
    said: list[Record] = [TextSaid(turn_id, 0, command.text), TurnClosed(turn_id, 0, "completed")]
    return [accepted, *numbered(said, 0)]


def _deferred(conversation: Conversation, arrival: Arrival) -> Iterator[Record]:
    """A turn for each run whose waits have ended meanwhile, which takes those answers on."""
    parent = conversation.head
    for run in conversation.waiting.values():
        ended = (wait.resolution for wait in run.waits.values() if wait.resolution)
        answers = [each for each in ended if each.outcome != "withdrawn"]
        if not (run.ready and answers):
            continue
        before, turn_id = conversation.turns.get(parent), str(ULID())
        yield TurnAccepted(
            turn_id,
            parent=parent,
            run_id=run.id,
            at=arrival.now,
            process=arrival.process,
            resumable=arrival.resumable,
            background=True,
            is_late=not (before and before.run is run) or before.accepted.is_late,
        )
        yield from (replace(answer, turn_id=turn_id) for answer in answers)
        parent = turn_id
