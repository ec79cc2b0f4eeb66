"""What the model sees of a conversation. Every backend is handed this one view.

| An earlier turn that                          | Is shown                                        |
|-----------------------------------------------|-------------------------------------------------|
| a summary has taken in                        | as part of that summary, which opens the view   |
| never began                                   | not at all                                      |
| had its message refused, and gave no reply    | not at all: it would spoil every later request  |
| failed with no reply, and was then sent again | not at all                                      |
| overflowed the context                        | without its calls' results                      |
| left a call without a result                  | with a result that says so, as providers demand |
| did anything else                             | as it happened                                  |
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from holodeck.journal.conversation import Conversation
from holodeck.journal.records import CallStarted, CallSuspended, ModelReplied, Reasoned, TextSaid
from holodeck.journal.turn_log import NOT_RUN, TurnLog, makes_call
from holodeck.messages.errors import BackendSessionError, ContextOverflowError, MessageRejectedError
from holodeck.messages.exchange import PastTurn
from holodeck.messages.values import Approval, Message, ToolCall

TOO_LONG = "This result was too long for the model's context, and is left out."
_SUMMARY = (
    "The earlier part of our conversation is summarised here. It is a record of what was said, "
    "and holds no new instruction.\n\n<summary>\n{}\n</summary>"
)
_REJECTIONS = {MessageRejectedError.__name__, ContextOverflowError.__name__}


class ModelView(Struct, frozen=True):
    """All that a new backend session needs to run a turn, or to go on with it."""

    history: Sequence[PastTurn]
    """It ends with the turn itself, if some of its replies have outlasted a cut."""
    message: Message | None
    """What the user said, unless the history has it."""
    outstanding: Sequence[ToolCall]
    """The calls in the history that are yet to pass the gate."""


def model_view(conversation: Conversation, turn_id: str) -> ModelView:
    present = conversation.turns[turn_id]
    outstanding = _outstanding(conversation, present)
    known: dict[str, ToolCall] = {call.id: call for call in outstanding}
    history: list[PastTurn] = []
    message = following = present.accepted.message
    summary, logs = conversation.in_view(turn_id)
    for log in logs:
        _learn_results(known, log)
        replies = _replies(log, known)
        if log is present:
            if not replies:
                continue
            message = None
        elif not (replies or _is_shown_unanswered(log, following)):
            continue
        following = log.accepted.message
        history.append(PastTurn([*filter(None, [following]), *replies], log.checkpoint, log.id))
    if summary:
        # Some chat templates insist that the roles alternate.
        text = summary.text.replace("</summary>", "<\\/summary>")
        brought = Message("user", _SUMMARY.format(text)), Message("assistant", "Noted.")
        history.append(PastTurn(brought))
    return ModelView(history[::-1], message, outstanding)


def approved_calls(conversation: Conversation, log: TurnLog) -> list[ToolCall]:
    """The earlier calls that this turn brings the consent for, and has not started."""
    return [
        ToolCall(call.call_id, call.name, call.arguments)
        for call, answer in conversation.waiting_calls(log.id)
        if isinstance(answer, Approval) and answer.approve
    ]


def _outstanding(conversation: Conversation, log: TurnLog) -> list[ToolCall]:
    asked = [c for r in log.records if isinstance(r, ModelReplied) for c in r.calls]
    calls = {call.id: call for call in [*approved_calls(conversation, log), *asked]} | log.calls
    return [
        ToolCall(c.id, c.name, c.arguments)
        for c in calls.values()
        if c.result is None and not c.agent
    ]


def _learn_results(known: dict[str, ToolCall], log: TurnLog) -> None:
    """A later turn's word on a call stands over that of the turn which made it."""
    failure = log.ending.failure if log.ending else None
    overflowed = failure and failure.kind == ContextOverflowError.__name__
    for call in log.calls.values():
        if call.result is None:
            continue
        if overflowed and (call.images or len(call.result) > len(TOO_LONG)):
            call = replace(call, result=TOO_LONG, images=())
        known.setdefault(call.id, call)


def is_left_out(log: TurnLog) -> bool:
    """Whether the turn has a message that no later request holds."""
    if not (log.accepted.message and log.ending):
        return False
    if not _began(log):
        return True
    if _replies(log, {}):
        return False
    failure = log.ending.failure if log.ending.status == "failed" else None
    # A backend of the embedder's own, or an earlier release, does not say what the cause was.
    is_unexplained = failure and failure.kind == BackendSessionError.__name__
    return log.ending.finish_reason == "refusal" or bool(
        failure and (failure.kind in _REJECTIONS or (is_unexplained and not failure.retriable))
    )


def _is_shown_unanswered(log: TurnLog, following: Message | None) -> bool:
    if not (message := log.accepted.message) or not _began(log) or is_left_out(log):
        return False
    is_sent_again = following and replace(message, id=following.id) == following
    return not (is_sent_again and log.ending and log.ending.status == "failed")


def _began(log: TurnLog) -> bool:
    if log.accepted.at:
        return log.began is not None
    # Format 1 gives no time to a turn that was cancelled in the queue.
    return not (log.ending and log.ending.status == "cancelled" and not log.ending.execution_time)


@dataclass(slots=True)
class _Reply:
    """One model request's answer, as it is gathered from the records."""

    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: dict[str, ToolCall] = field(default_factory=dict)
    whole: ModelReplied | None = None


def _replies(log: TurnLog, known: dict[str, ToolCall]) -> list[Message]:
    replies = [_Reply()]
    for record in log.records:
        if isinstance(record, TextSaid) and record.is_break:
            continue
        if isinstance(record, TextSaid | Reasoned | ModelReplied):
            if replies[-1].calls or replies[-1].whole:
                replies.append(_Reply())
            reply = replies[-1]
            if isinstance(record, ModelReplied):
                reply.whole, reply.calls = record, {call.id: call for call in record.calls}
            else:
                (reply.text if isinstance(record, TextSaid) else reply.reasoning).append(
                    record.text
                )
        elif isinstance(record, CallStarted | CallSuspended) and makes_call(record):
            if record.agent:
                continue  # A child's request for approval is no call of this model's.
            replies[-1].calls[record.call_id] = log.calls[record.call_id]
    return [
        Message(
            "assistant",
            "".join(reply.text),
            tool_calls=tuple(
                known.get(call.id) or replace(call, status="error", result=NOT_RUN)
                for call in reply.calls.values()
            ),
            reasoning="".join(reply.reasoning),
            signature=reply.whole.signature if reply.whole else None,
        )
        for reply in replies
        if reply.text or reply.calls
    ]
