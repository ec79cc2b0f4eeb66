"""Who may answer a call that waits for approval, and what became of it."""

from typing import Literal

from holodeck.journal.conversation import Conversation
from holodeck.journal.records import CallSuspended
from holodeck.messages.callers import Caller
from holodeck.messages.commands import Send
from holodeck.messages.errors import AlreadyDecidedError, ForbiddenError, NotFoundError
from holodeck.messages.values import Approval, Decision

DENIED = "Denied: the user did not approve this call."
PASSED_OVER = "Denied: the user sent a new message instead of answering this call."
EXPIRED = "Denied: nobody answered the request for approval in time."


def may_answer(caller: Caller, requester: str, call: CallSuspended) -> bool:
    if not call.approvers:
        return caller.owner == requester
    return caller.owner != requester and not set(call.approvers).isdisjoint(caller.roles)


def has_expired(call: CallSuspended, now: float) -> bool:
    return call.expires_at is not None and now >= call.expires_at


def authorise(conversation: Conversation, send: Send, now: float) -> None:
    """Every answer passes here, by whatever route it came."""
    requester = send.key.owner
    for answer in send.answers if not (send.expires or send.origin) else ():
        call = conversation.suspended.get(answer.call_id)
        if send.decider and not (
            call and (call.needs, call.turn_id) == ("approval", send.asked_in)
        ):
            raise NotFoundError("No such request for approval.")
        if call and not send.decider and isinstance(answer, Approval) and has_expired(call, now):
            continue  # Whatever it says, it is recorded as the expiry.
        if call and not may_answer(send.decider or Caller(requester), requester, call):
            if not call.approvers:
                raise ForbiddenError("Only the person who asked can answer this request.")
            roles = " or ".join(call.approvers)
            raise ForbiddenError(
                f"Only somebody with the role {roles}, other than the person who asked, can "
                "answer this request."
            )


def require_open(conversation: Conversation, answer: Approval, decider: Caller, now: float) -> None:
    """Raise if the request is closed, unless by this very answer of the decider's."""
    call, made = conversation.suspended[answer.call_id], decision(conversation, answer.call_id)
    waiting = {each.call_id for each, _ in conversation.waiting_calls(conversation.head)}
    if made:
        outcome = made.outcome
    elif answer.call_id not in waiting:
        outcome = "withdrawn"
    elif has_expired(call, now):
        outcome = "expired"
    else:
        return
    if not made or (outcome, made.by) != (
        "approved" if answer.approve else "denied",
        decider.owner,
    ):
        state = "has expired" if outcome == "expired" else f"was already {outcome}"
        raise AlreadyDecidedError(f"This request {state}.")


def require_unanswered(conversation: Conversation, call_id: str) -> None:
    waiting = conversation.waiting_calls(conversation.head)
    if call_id not in conversation.suspended:
        raise NotFoundError(f"No call with the id {call_id!r} waits for an answer.")
    if not any(call.call_id == call_id and answer is None for call, answer in waiting):
        raise AlreadyDecidedError("This call no longer waits for an answer.")


def decision(conversation: Conversation, call_id: str) -> Decision | None:
    """What became of a request, unless it is open. An answer that never took effect is void."""
    call = conversation.suspended.get(call_id)
    if not call or call.needs != "approval":
        return None
    taken_up = conversation.taken_up_in.get(call_id)
    if taken_up and taken_up.calls[call_id].result == PASSED_OVER:
        return Decision("withdrawn", None, taken_up.accepted.at)
    if not (log := conversation.answered_in.get(call_id)):
        return None
    if not taken_up and log.ending and log.ending.status != "suspended":
        return None
    request = log.accepted
    if call_id in request.expired:
        return Decision("expired", None, call.expires_at or request.at)
    answer = next(a for a in request.answers if a.call_id == call_id and isinstance(a, Approval))
    outcome: Literal["approved", "denied"] = "approved" if answer.approve else "denied"
    return Decision(outcome, request.decided_by, request.at, answer.reason)


def denial(conversation: Conversation, call: CallSuspended, answer: Approval) -> str:
    """What the model is told."""
    if call.call_id in conversation.answered_in[call.call_id].accepted.expired:
        return EXPIRED
    said = "Denied: the approver did not approve this call." if call.approvers else DENIED
    return f"{said} The reason given: {answer.reason}" if answer.reason else said
