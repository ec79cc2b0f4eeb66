"""A turn as a REST client gets it: one JSON reply, or a stream that can resume after any event.

An event's id is `TURN:POSITION`. Where one event of the turn becomes several, all but the last
have the position before it and a count, `TURN:POSITION:COUNT`. The final event's is `TURN:end`.
"""

import re
from collections.abc import AsyncGenerator
from typing import Any, Literal

import msgspec
from blacksheep import Response
from msgspec import UNSET, Struct, UnsetType

from holodeck import (
    ChildEvent,
    Event,
    FinishReason,
    Handoff,
    HoloDeckError,
    InvalidRequestError,
    NotReadyError,
    ReasoningChunk,
    Reply,
    Reset,
    Session,
    Source,
    StoredFile,
    Summarised,
    Summary,
    TextChunk,
    TokenUsage,
    ToolCall,
    ToolFinished,
    ToolPaused,
    ToolProgress,
    ToolStarted,
    ToolSuspended,
    Turn,
    TurnEnded,
    TurnRecord,
    Update,
    Wait,
)
from holodeck.hosting.showing import tells_cost
from transports.failures import reported
from transports.http.operations import Exchange, json_response
from transports.http.problems import Problem, problem, problem_response
from transports.http.rest.values import Timestamp, moment
from transports.http.streams import EventStream
from transports.teams import unwrapped

_EVENT_ID = re.compile(r"(\w{26}):(?:end|(\d{1,15})(?::(\d))?)", re.ASCII)
_encode = msgspec.json.Encoder().encode

CallStatus = Literal["running", "pending", "success", "error"]


class PendingApproval(Struct, omit_defaults=True):
    """With `can_answer`, the caller may approve or deny it. Otherwise they may only withdraw it.

    `approvers` are the roles that may answer, and `agent` is the child agent that made the call.
    With `is_repeat`, the same call has already run in this conversation.
    """

    tool_call_id: str
    name: str
    arguments: dict[str, Any]
    can_answer: bool
    approvers: tuple[str, ...] = ()
    expires_at: Timestamp | None = None
    agent: str | None = None
    is_repeat: bool = False


class Awaited(Struct, omit_defaults=True):
    """Something that a run waits for. With `can_answer`, the person who asked is the one to answer.

    `expires_at` is when a request expires, or a timer goes off.
    """

    kind: Literal["approval", "client", "agent", "event", "timer"]
    tool_call_id: str
    name: str
    arguments: dict[str, Any]
    since: Timestamp
    can_answer: bool
    approvers: tuple[str, ...] = ()
    expires_at: Timestamp | None = None
    agent: str | None = None


class CallSummary(Struct, omit_defaults=True):
    """With `outcome_unknown`, the call was cut off and may have taken effect."""

    name: str
    arguments: dict[str, Any]
    status: CallStatus
    outcome_unknown: bool = False
    agent: str | None = None
    child: "ChildSummary | None" = None


class ChildSummary(Struct):
    """What another agent did for a call."""

    agent: str
    tool_calls: list[CallSummary]


class Spent(Struct, kw_only=True):
    """What a turn has used. A caller who is not shown `cost` gets none of it."""

    tokens_used: TokenUsage | UnsetType = UNSET
    cost_usd: float | UnsetType | None = UNSET
    model: str | UnsetType | None = UNSET


class ChatResponse(Spent, omit_defaults=True):
    """The reply of a turn, or at a run's address that of all its turns as one.

    With the `finish_reason` `length` or `refusal`, it is no whole answer.
    `parsed` is the value of `content`, when the agent has a `response_format`. `cost_usd` is null
    if a price is unknown. In a team, `agent` is the one that answered.
    `sources` are the passages that the turn retrieved. With `taken_over`, a person had the
    conversation, so the model said nothing, or nothing more. `files` are what its tools have made.
    """

    message_id: str
    run_id: str
    content: str
    session_id: str
    tool_calls: list[CallSummary]
    execution_time_ms: int
    new_session: bool
    status: str
    """`completed`, `cancelled` or `suspended`."""
    pending_approvals: list[PendingApproval]
    waiting_for: list[Awaited]
    finish_reason: FinishReason | None
    reasoning: str
    parsed: Any
    sources: tuple[Source, ...]
    files: tuple[StoredFile, ...]
    agent: str | None = None
    taken_over: bool = False


class StreamStart(Struct):
    session_id: str
    message_id: str
    run_id: str


class MessageDelta(Struct, gc=False, omit_defaults=True):
    delta: str
    message_id: str
    by_person: bool = False


class ReasoningDelta(Struct, gc=False):
    """What the model thinks on its way. It is no part of the answer."""

    delta: str
    message_id: str


class ToolCallStart(Struct, omit_defaults=True):
    """With `agent`, it is a child agent's call that has come up for approval."""

    tool_call_id: str
    name: str
    message_id: str
    agent: str | None = None


class ToolCallArgs(Struct):
    tool_call_id: str
    args_delta: str


class ToolCallProgress(Struct):
    """Sent only with `?progress=true`. It is not stored, and repeats the last event's id."""

    tool_call_id: str
    progress: float
    total: float | None
    message: str


class ModelBusy(Struct):
    """The provider has asked for a wait. It is sent as `tool_call_progress` is."""

    message: str


class ToolCallEnd(Struct, omit_defaults=True):
    """With `outcome_unknown`, the call was cut off and may have taken effect.

    A workflow's step has the `duration_ms` for which it ran.
    """

    tool_call_id: str
    status: Literal["success", "error"]
    result: str
    outcome_unknown: bool = False
    files: tuple[StoredFile, ...] = ()
    duration_ms: int | None = None


class ToolCallPaused(Struct, omit_defaults=True):
    """A call waits for another agent, or else for what `kind` says. A later turn starts it again.

    `expires_at` is when a timer goes off, or the wait for an event ends.
    """

    tool_call_id: str
    kind: Literal["event", "timer"] | None = None
    expires_at: Timestamp | None = None


class HistorySummarised(Struct):
    """The model now sees a summary in place of the older turns. The transcript has its text."""

    message_id: str


class HandedOff(Struct):
    """From here on, this agent answers."""

    agent: str


class ChildActivity(Struct):
    """Sent only with `?progress=true`. It is not stored, and repeats the last event's id.

    `event` and `data` are those of an event of `agent`, which the calls in `path` lead to. One may
    come again: its `position`, in the child's turn `turn`, is then no greater than before.
    """

    path: tuple[str, ...]
    agent: str
    turn: str
    position: int
    event: str
    data: Any


class TextReset(Struct):
    """The turn's text and reasoning so far, which replace the client's. Its tool calls stand."""

    content: str
    reasoning: str


class StreamEnd(Spent, omit_defaults=True):
    message_id: str
    run_id: str
    execution_time_ms: int
    status: str
    finish_reason: FinishReason | None
    sources: tuple[Source, ...]
    files: tuple[StoredFile, ...]
    agent: str | None = None
    taken_over: bool = False


EVENTS: dict[str, type] = {
    "stream_start": StreamStart,
    "message_delta": MessageDelta,
    "reasoning_delta": ReasoningDelta,
    "tool_call_start": ToolCallStart,
    "tool_call_args": ToolCallArgs,
    "tool_call_progress": ToolCallProgress,
    "model_busy": ModelBusy,
    "tool_call_end": ToolCallEnd,
    "tool_call_paused": ToolCallPaused,
    "child_event": ChildActivity,
    "handoff": HandedOff,
    "summarised": HistorySummarised,
    "approval_required": PendingApproval,
    "reset": TextReset,
    "stream_end": StreamEnd,
    "error": Problem,
}
_NAMES = {kind: name.encode() for name, kind in EVENTS.items()}


class Bookmark(Struct, frozen=True):
    """Where a client's stream was cut. It has no position once the client has had the end."""

    turn_id: str
    position: int | None
    skip: int


def bookmark(exchange: Exchange) -> Bookmark | None:
    if not (last := exchange.header(b"last-event-id")):
        return None
    if not (match := _EVENT_ID.fullmatch(last)):
        raise InvalidRequestError("Last-Event-ID is not the id of an event.")
    return Bookmark(match[1], int(match[2]) if match[2] else None, int(match[3] or 0))


class _StreamQuery(Struct):
    progress: bool = False


def wants_progress(exchange: Exchange) -> bool:
    return exchange.query(_StreamQuery).progress


def approvals(pending: list[ToolSuspended]) -> list[PendingApproval]:
    return [
        PendingApproval(
            call.call_id,
            call.name,
            call.arguments,
            not call.approvers,
            call.approvers,
            moment(call.expires_at) if call.expires_at else None,
            call.agent,
            call.is_repeat,
        )
        for call in pending
        if call.needs != "client"
    ]


def awaited(waits: list[Wait]) -> list[Awaited]:
    return [
        Awaited(
            wait.kind,
            wait.call_id,
            wait.name,
            wait.arguments,
            moment(wait.since),
            wait.can_answer,
            wait.approvers,
            moment(wait.until) if wait.until else None,
            wait.agent,
        )
        for wait in waits
    ]


def spend_of(turn: Reply | TurnEnded | TurnRecord) -> dict[str, Any]:
    """The fields in which every REST body tells what a turn took."""
    return cost_of(turn) | {"execution_time_ms": round(turn.execution_time * 1000)}


def cost_of(turn: Reply | TurnEnded | TurnRecord | Summary) -> dict[str, Any]:
    names = Spent.__struct_fields__ if tells_cost(turn) else ()
    return {name: getattr(turn, name) for name in names}


async def whole(exchange: Exchange, session: Session, turn: Turn) -> Response:
    try:
        reply = await turn.result()
    except NotReadyError:
        raise  # The turn may go on after the restart.
    except HoloDeckError as error:
        endings = [event async for event in turn.events() if isinstance(event, TurnEnded)]
        spend = spend_of(endings[0]) if endings else {}
        ids = {"session_id": turn.session_id, "run_id": turn.run_id}
        return problem_response(reported(error), exchange.runtime, **ids, **spend)
    run = await session.run(turn.run_id) if reply.status == "suspended" else None
    waits = run.waiting_for if run else []
    return json_response(chat_response(reply, waits, new_session=turn.new_session))


def chat_response(reply: Reply, waits: list[Wait], *, new_session: bool) -> ChatResponse:
    return ChatResponse(
        message_id=reply.turn_id,
        run_id=reply.run_id,
        content=reply.content,
        session_id=reply.session_id,
        tool_calls=[*map(_summary, reply.tool_calls)],
        new_session=new_session,
        status=reply.status,
        pending_approvals=approvals(reply.pending),
        waiting_for=awaited(waits),
        finish_reason=reply.finish_reason,
        reasoning=reply.reasoning,
        parsed=reply.parsed,
        sources=reply.sources,
        files=reply.files,
        agent=reply.agent,
        taken_over=reply.taken_over,
        **spend_of(reply),
    )


def _summary(call: ToolCall) -> CallSummary:
    summary = CallSummary(call.name, call.arguments, call.status, call.outcome_unknown, call.agent)
    if call.child:
        summary.child = ChildSummary(call.child.agent, [*map(_summary, call.child.tool_calls)])
    return summary


def streamed(turn: Turn, cut: Bookmark | None, progress: bool = False) -> Response:
    if cut and cut.turn_id != turn.id:
        cut = None
    if cut and cut.position is None:
        return Response(204)  # This tells an EventSource to stop reconnecting.
    return EventStream(_writes(turn, cut, progress))


async def _writes(turn: Turn, cut: Bookmark | None, progress: bool) -> AsyncGenerator[bytes, None]:
    turn_id = turn.id.encode()
    position, skip = (cut.position or 0, cut.skip) if cut else (0, 0)
    if not cut:
        yield _frame(turn_id + b":0", StreamStart(turn.session_id, turn.id, turn.run_id))
    try:
        async for batch in turn.updates(position) if progress else turn.batches(position):
            frames = []
            for event in batch:
                if isinstance(event, TextChunk):  # Nearly all are, so they take the short way.
                    delta = MessageDelta(event.text, event.turn_id, event.by_person)
                    frames.append(_frame(b"%b:%d" % (turn_id, event.seq), delta))
                elif isinstance(event, ToolProgress | ChildEvent):
                    at = _event_id(turn_id, event.seq, skip if event.seq == position else 0)
                    frames += [_frame(at, data) for data in _translated(event)]
                else:
                    frames += _frames(turn_id, event)[skip if event.seq == position + 1 else 0 :]
            position, skip = batch[-1].seq, 0
            yield b"".join(frames)
    except Exception as error:
        # The turn has not ended, so this id lets the client resume from where it is.
        yield _frame(_event_id(turn_id, position, skip), problem(reported(error)))


def _event_id(turn_id: bytes, position: int, skip: int) -> bytes:
    return b"%b:%d" % (turn_id, position) + (b":%d" % skip if skip else b"")


def _frames(turn_id: bytes, event: Event) -> list[bytes]:
    *leading, last = _translated(event)
    last_id = b"end" if isinstance(event, TurnEnded) else b"%d" % event.seq
    frames = []
    for count, data in enumerate(leading, 1):
        frames.append(_frame(b"%b:%d:%d" % (turn_id, event.seq - 1, count), data))
    return [*frames, _frame(b"%b:%b" % (turn_id, last_id), last)]


def _translated(event: Update) -> list[Struct]:
    match event:
        case TextChunk():
            return [MessageDelta(event.text, event.turn_id, event.by_person)]
        case ReasoningChunk():
            return [ReasoningDelta(event.text, event.turn_id)]
        case ToolStarted() | ToolSuspended():
            return [
                ToolCallStart(event.call_id, event.name, event.turn_id, event.agent),
                ToolCallArgs(event.call_id, _encode(event.arguments).decode()),
                *(approvals([event]) if isinstance(event, ToolSuspended) else ()),
            ]
        case ToolFinished():
            status: Literal["success", "error"] = "error" if event.is_error else "success"
            ending = event.result, event.outcome_unknown, event.files
            ended = ToolCallEnd(event.call_id, status, *ending)
            if event.is_step and event.duration:
                ended.duration_ms = round(1000 * event.duration)
            return [ended]
        case ToolProgress(call_id=""):
            return [ModelBusy(event.message)]
        case ToolProgress():
            return [ToolCallProgress(event.call_id, event.progress, event.total, event.message)]
        case ToolPaused(kind="event" | "timer" as kind):
            return [
                ToolCallStart(event.call_id, event.name, event.turn_id, event.agent),
                ToolCallArgs(event.call_id, _encode(event.arguments).decode()),
                ToolCallPaused(event.call_id, kind, moment(event.until) if event.until else None),
            ]
        case ToolPaused():
            return [ToolCallPaused(event.call_id)]
        case Summarised():
            return [HistorySummarised(event.turn_id)]
        case Handoff():
            return [HandedOff(event.agent)]
        case ChildEvent():
            path, agent, own = unwrapped(event)
            return [
                ChildActivity(path, agent, own.turn_id, own.seq, _NAMES[type(data)].decode(), data)
                for data in _translated(own)
            ]
        case Reset():
            return [TextReset(event.content, event.reasoning)]
        case TurnEnded():
            if event.failure:
                error = reported(event.failure.exception())
                return [problem(error, run_id=event.run_id, **spend_of(event))]
            end = StreamEnd(
                event.turn_id,
                event.run_id,
                status=event.status,
                finish_reason=event.finish_reason,
                sources=event.sources,
                files=event.files,
                agent=event.agent,
                taken_over=event.taken_over,
                **spend_of(event),
            )
            return [end]


def _frame(event_id: bytes, data: Struct) -> bytes:
    return b"id: %b\nevent: %b\ndata: %b\n\n" % (event_id, _NAMES[type(data)], _encode(data))
