"""What a `Send` means for a conversation, and what a turn must settle as it begins."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace
from ulid import ULID

from holodeck.journal import approvals, endings
from holodeck.journal.conversation import Conversation, is_same_state
from holodeck.journal.positions import numbered
from holodeck.journal.records import (
    CallFinished,
    CallRecord,
    CallStarted,
    CallSuspended,
    Published,
    Record,
    TextSaid,
    TurnAccepted,
    TurnClosed,
)
from holodeck.journal.turn_log import NOT_RUN, TurnLog
from holodeck.messages.callers import Caller
from holodeck.messages.commands import START, Send
from holodeck.messages.errors import InvalidRequestError, NotFoundError, SessionBusyError
from holodeck.messages.values import PARAGRAPH_BREAK, Approval, ClientResult, Message


def has_grounds(conversation: Conversation, send: Send) -> bool:
    """Whether a conversation that lacks its older turns holds all that `send` refers to."""
    calls = [conversation.suspended.get(answer.call_id) for answer in send.answers]
    return (
        all(call and not call.resumed for call in calls)
        and conversation.can_go_on_from(send.parent or START)
        # Ids rise with time, so an older one may be that of a command delivered twice.
        and send.turn_id >= next(iter(conversation.turns), "")
    )


def repeated(conversation: Conversation, send: Send, now: float) -> TurnLog | None:
    """The turn that has already done what `send` asks, by its ids or by its answers.

    Raises if the answers are not the sender's to give.
    """
    approvals.authorise(conversation, send, now)
    if send.decider and isinstance(answer := send.answers[0], Approval):
        approvals.require_open(conversation, answer, send.decider, now)
    if log := conversation.turns.get(send.turn_id):  # A network can deliver a command twice.
        return log
    if send.withdraws:
        approvals.require_unanswered(conversation, send.withdraws)
    if send.request_id is not None and (log := conversation.requests.get(send.request_id)):
        if log.accepted.request_digest not in (None, send.request_digest):
            raise InvalidRequestError(
                f"The key {send.request_id!r} was first used for another request. "
                "Use a new one for each."
            )
        return log
    if send.message or not send.answers or _unanswered(conversation, send):
        return None
    if log := conversation.answered_in.get(send.answers[0].call_id):
        return log
    raise NotFoundError(f"No call with the id {send.answers[0].call_id!r} waits for an answer.")


def acceptance(
    conversation: Conversation,
    send: Send,
    *,
    never_written: bool,
    now: float,
    process: str,
    resumable: bool,
) -> list[Record]:
    """The records that accept `send` as a turn."""
    parent = _parent(conversation, send)
    if send.unless_waiting and conversation.waiting_calls(parent):
        raise SessionBusyError("This session waits for an answer.")
    waiting = _unanswered(conversation, send)
    answers = tuple(answer for answer in send.answers if answer.call_id in waiting)
    for answer in answers:
        if isinstance(answer, Approval) != (waiting[answer.call_id].needs == "approval"):
            expected = "a result" if isinstance(answer, Approval) else "an approval"
            raise InvalidRequestError(f"The call {answer.call_id!r} waits for {expected}.")
    seed, last = _seeded(send.seed) if never_written else ([], START)
    if seed:
        parent = last
    elif not (send.message or answers or send.withdraws):
        raise InvalidRequestError("The message is empty.")
    timed = () if send.origin else answers
    late = tuple(a.call_id for a in timed if approvals.has_expired(waiting[a.call_id], now))
    caller = send.caller or Caller(send.key.owner)
    is_news = send.state is not None and not is_same_state(
        send.state, {} if seed else conversation.state_at(parent)
    )
    accepted = TurnAccepted(
        send.turn_id,
        parent,
        send.message,
        tuple(Approval(a.call_id, approve=False) if a.call_id in late else a for a in answers),
        send.request_id,
        send.context,
        send.client_tools,
        send.attended,
        send.traceparent,
        now,
        process,
        resumable,
        tuple(caller.roles),
        dict(caller.claims),
        withdraws=bool(send.withdraws),
        decided_by=(send.decider or caller).owner if answers and not send.expires else None,
        expired=tuple(a.call_id for a in answers) if send.expires else late,
        origin=send.origin,
        state=send.state if is_news else None,
        response_format=send.response_format,
        request_digest=send.request_digest,
        user=send.user,
    )
    if send.decider or send.expires:
        accepted = _as_requester(accepted, conversation.turns[waiting[answers[0].call_id].turn_id])
    return [*seed, accepted]


def _as_requester(accepted: TurnAccepted, asking: TurnLog) -> TurnAccepted:
    """Whoever answers from outside brings nothing of their own into the conversation."""
    asked = asking.accepted
    return replace(
        accepted,
        roles=asked.roles,
        claims=asked.claims,
        user=asked.user,
        context=asked.context,
        client_tools=asked.client_tools,
        response_format=asked.response_format,
    )


class Opening(Struct, frozen=True):
    """How a turn deals with the calls that its ancestors left suspended."""

    records: list[CallRecord]
    asks_model: bool


def opening(conversation: Conversation, log: TurnLog) -> Opening:
    """Answers take effect together, once the last has come. A new message denies the rest."""
    waiting = conversation.waiting_calls(log.id)
    passes_over = log.accepted.message is not None or log.accepted.withdraws
    unanswered: list[CallRecord] = [
        replace(call, turn_id=log.id, resumed=True) for call, answer in waiting if answer is None
    ]
    if not passes_over and (unanswered or (log.accepted.answers and not waiting)):
        return Opening(unanswered, asks_model=False)
    records: list[CallRecord] = []
    for call, answer in waiting:
        started = CallStarted(
            log.id,
            0,
            call.call_id,
            call.name,
            call.arguments,
            resumed=True,
            agent=call.agent,
            parent_call_id=call.parent_call_id,
        )
        match answer:
            case Approval(approve=True) if not passes_over:
                # The backend brings it to the gate, unless it is a child's to run.
                records += [replace(started, rerun=True)] if call.agent else []
                continue
            case _ if call.child:
                result, is_error = endings.STOPPED, True
            case Approval(approve=False):
                result, is_error = approvals.denial(conversation, call, answer), True
            case ClientResult():
                result, is_error = answer.content, answer.is_error
            case _:
                result, is_error = approvals.PASSED_OVER, True
        records += [
            started,
            CallFinished(log.id, 0, call.call_id, call.name, result, is_error, child=call.child),
        ]
    return Opening(records, asks_model=not log.accepted.withdraws)


def _parent(conversation: Conversation, send: Send) -> str:
    if send.parent is None:
        return conversation.head
    if send.parent != START and send.parent not in conversation.turns:
        raise NotFoundError(f"This conversation has no turn {send.parent!r}.")
    return send.parent


def _unanswered(conversation: Conversation, send: Send) -> dict[str, CallSuspended]:
    """The calls that `send` is the first to answer."""
    # A call that has started on any branch is spent: a fork must not run it again.
    fresh = {
        answer.call_id
        for answer in send.answers
        if not (log := conversation.answered_in.get(answer.call_id))
        or answer.call_id not in log.calls
    }
    return {
        call.call_id: call
        for call, answer in conversation.waiting_calls(_parent(conversation, send))
        if answer is None and call.call_id in fresh
    }


def _seeded(history: Sequence[Message]) -> tuple[list[Record], str]:
    """A client's history as completed turns, and the id of the last."""
    exchanges: list[tuple[Message | None, list[Message]]] = []
    for message in history:
        if message.role == "user":
            exchanges.append((message, []))
        elif exchanges:
            exchanges[-1][1].append(message)
        else:
            exchanges.append((None, [message]))
    records: list[Record] = []
    parent = START
    for question, replies in exchanges:
        turn_id = str(ULID())
        records.append(TurnAccepted(turn_id, parent, question))
        records += numbered(_seeded_replies(turn_id, replies), 0)
        parent = turn_id
    return records, parent


def _seeded_replies(turn_id: str, replies: list[Message]) -> list[Published]:
    records: list[Published] = []
    for reply in replies:
        if reply.content:
            if TextSaid in map(type, records):
                records.append(TextSaid(turn_id, 0, PARAGRAPH_BREAK, is_break=True))
            records.append(TextSaid(turn_id, 0, reply.content))
        for call in reply.tool_calls:
            result = NOT_RUN if call.result is None else call.result
            failed = call.result is None or call.status == "error"
            records += [
                CallStarted(turn_id, 0, call.id, call.name, call.arguments),
                CallFinished(turn_id, 0, call.id, call.name, result, failed),
            ]
    return [*records, TurnClosed(turn_id, 0, "completed")]
