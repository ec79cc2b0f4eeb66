"""Rebuilds the model's requests from a journal, which holds each message once.

A request's record says how many messages were sent. They are the last of `model_view`, as that
stood when the record was written.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from holodeck.journal.conversation import Conversation
from holodeck.journal.model_view import model_view
from holodeck.journal.records import (
    CallFinished,
    CallStarted,
    HookRan,
    ModelAsked,
    ModelReplied,
    Reasoned,
    Record,
    TextSaid,
    TurnAccepted,
    TurnBegan,
    TurnClosed,
    Waiting,
)
from holodeck.journal.released import apply_stored
from holodeck.journal.runs import TurnLog
from holodeck.messages.values import HookRun, Message, ToolCall
from holodeck.messages.views import ModelRequest, TimedCall, Usage


@dataclass(slots=True)
class _Answer:
    """What followed a request, as it is gathered."""

    asked: ModelAsked | None
    """None if hooks kept the turn from making any."""
    options: TurnAccepted
    request: ModelRequest
    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: dict[str, TimedCall] = field(default_factory=dict)
    replies: list[ModelReplied] = field(default_factory=list)
    failure: str | None = None
    hooks: list[HookRun] = field(default_factory=list)

    def whole(self) -> ModelRequest:
        spent = sum((Usage(0, reply.usage, reply.cost_usd) for reply in self.replies), Usage())
        last = self.replies[-1] if self.replies else None
        return replace(
            self.request,
            content="".join(self.text),
            reasoning="".join(self.reasoning),
            calls=tuple(self.calls.values()),
            finish_reason=last.finish_reason if last else None,
            failure=self.failure,
            duration=round(last.at - self.request.at, 4) if last else None,
            tokens_used=spent.tokens_used,
            cost_usd=spent.cost_usd if last else None,
            hooks=tuple(self.hooks),
        )


def rebuilt(
    records: Iterable[Record], is_wanted: Callable[[TurnLog], bool]
) -> Iterator[tuple[ModelAsked | None, TurnAccepted, ModelRequest]]:
    """The wanted turns' requests. Their instructions, tools and context are yet to be read."""
    conversation = Conversation()
    answers: list[_Answer] = []
    latest: dict[str, _Answer] = {}
    makers: dict[str, _Answer] = {}
    early: dict[str, list[HookRun]] = {}
    """By turn, the hooks that have run ahead of its next request."""
    for record in records:
        apply_stored(conversation, record)
        if isinstance(record, TurnClosed):
            hooks, log = early.pop(record.turn_id, None), conversation.turns[record.turn_id]
            answers += [_unasked(log, record, hooks)] if hooks and is_wanted(log) else []
        match record:
            case TurnAccepted() if record.screening:
                early[record.turn_id] = [*record.screening.hooks]
            case HookRan() if answer := latest.get(record.turn_id):
                answer.hooks.append(record.run)
            case HookRan():
                early.setdefault(record.turn_id, []).append(record.run)
            case ModelAsked() if is_wanted(log := conversation.turns[record.turn_id]):
                answers.append(
                    _Answer(record, log.run.request, _request(conversation, log, record))
                )
                latest[log.id] = answers[-1]
                answers[-1].hooks = early.pop(log.id, [])
            case CallFinished() if maker := makers.pop(record.call_id, None):
                maker.calls[record.call_id] = _finished(maker.calls[record.call_id], record)
            case TurnBegan() if (cut := latest.pop(record.turn_id, None)) and not cut.replies:
                cut.failure = "It broke off, and the turn was tried again."
            case _ if answer := latest.get(turn_id := getattr(record, "turn_id", "")):
                if call := _take(answer, record, conversation.turns[turn_id]):
                    makers[call.id] = answer
    return ((answer.asked, answer.options, answer.whole()) for answer in answers)


def _unasked(log: TurnLog, ending: TurnClosed, hooks: list[HookRun]) -> _Answer:
    origin = log.accepted.origin or log.run.request.origin
    request = ModelRequest(origin.top_turn_id if origin else log.id, hooks[0].at, "", log.agent)
    failure = ending.failure.message if ending.failure else None
    return _Answer(None, log.run.request, request, failure=failure, hooks=hooks)


def _request(conversation: Conversation, log: TurnLog, asked: ModelAsked) -> ModelRequest:
    view = model_view(conversation, log.id)
    messages: list[Message] = [message for turn in view.history for message in turn.messages]
    messages += filter(None, [view.message])
    if asked.messages is not None:  # An earlier release could leave the oldest turns out.
        del messages[: max(len(messages) + len(asked.unstored) - asked.messages, 0)]
    for position, message in sorted(asked.unstored.items()):
        messages.insert(position, message)
    origin = log.accepted.origin or log.run.request.origin
    return ModelRequest(
        origin.top_turn_id if origin else log.id,
        asked.at,
        asked.model,
        log.agent,
        to_sdk=asked.messages is None,
        messages=tuple(messages),
    )


def _take(answer: _Answer, record: Record, log: TurnLog) -> ToolCall | None:
    """Add a record of the request's turn. Gives the call that it makes, if any."""
    match record:
        case TextSaid() if answer.text or not record.is_break:
            answer.text.append(record.text)
        case Reasoned():
            answer.reasoning.append(record.text)
        case ModelReplied():
            answer.replies.append(record)
        case CallStarted() | Waiting() if not (record.agent or record.call_id in log.inherited):
            call = ToolCall(record.call_id, record.name, record.arguments)
            is_waiting = isinstance(record, Waiting)
            # A call to an agent runs again after each approval, and only its last run is timed.
            has_begun = isinstance(record, Waiting) and record.needs == "agent"
            made_at = answer.replies[-1].at if answer.replies else answer.request.at
            answer.calls[call.id] = TimedCall(
                replace(call, status="pending") if is_waiting else call,
                made_at if has_begun else None,
            )
            return call
        case TurnClosed() if record.failure or not answer.replies:
            ended = f"The turn was {record.status}."
            answer.failure = record.failure.message if record.failure else ended
    return None


def _finished(timed: TimedCall, record: CallFinished) -> TimedCall:
    call = replace(
        timed.call,
        status="error" if record.is_error else "success",
        result=record.result,
        outcome_unknown=record.outcome_unknown,
    )
    if timed.at and record.at:
        return TimedCall(call, timed.at, round(record.at - timed.at, 4))
    return TimedCall(call, record.at - record.duration if record.at else None, record.duration)
