"""The REST route that shows what the models were sent, and who may use it."""

from typing import Any, Literal

from blacksheep import Response
from msgspec import Struct

import holodeck
from holodeck import ClientTool, FinishReason, ForbiddenError, NotFoundError, Session, TokenUsage
from transports.http.operations import ADMIN_ROLE, Exchange, Operation, json_response
from transports.http.rest.replies import CallStatus
from transports.http.rest.values import Timestamp, moment


class SentFile(Struct):
    """`text` is what was read from a document. An image has none."""

    filename: str
    mime_type: str
    text: str


class SentCall(Struct, omit_defaults=True):
    """In a reply, it says when it ran."""

    id: str
    name: str
    arguments: dict[str, Any]
    status: CallStatus
    result: str | None
    at: Timestamp | None = None
    duration_ms: int | None = None


class SentMessage(Struct):
    role: Literal["user", "assistant"]
    content: str
    files: list[SentFile]
    tool_calls: list[SentCall]


class HookRun(Struct):
    """`text` is why it blocked or failed, or the instructions that it added."""

    when: str
    name: str
    outcome: Literal["passed", "changed", "blocked", "failed"]
    at: Timestamp
    duration_ms: int
    text: str
    call_id: str | None


class ModelRequest(Struct):
    """With `to_sdk`, this is what the Claude Agent SDK was handed, and all that came of it.

    If `hooks` let no request be made, `model` is empty.
    """

    at: Timestamp
    model: str
    agent: str | None
    to_sdk: bool
    instructions: str
    tools: tuple[ClientTool, ...]
    messages: list[SentMessage]
    context: str
    content: str
    reasoning: str
    tool_calls: list[SentCall]
    finish_reason: FinishReason | None
    error: str | None
    duration_ms: int | None
    tokens_used: TokenUsage
    cost_usd: float | None
    hooks: list[HookRun]


class RequestList(Struct):
    requests: list[ModelRequest]


async def list_requests(exchange: Exchange) -> Response:
    """Show each model request of one of the caller's turns, as it was sent.

    The instructions are the operator's, so this needs the role `admin`.
    """
    if not exchange.may_inspect:
        raise ForbiddenError(f"Only the role {ADMIN_ROLE} may see what the model was sent.")
    session = exchange.session(exchange.path("session_id"))
    return await requests_of(session, exchange.path("message_id"))


async def requests_of(session: Session, turn_id: str) -> Response:
    if not (made := await session.requests(turn_id)):
        raise NotFoundError("No request of this turn is stored.")
    return json_response(RequestList([*map(_request, made)]))


def _request(made: holodeck.ModelRequest) -> ModelRequest:
    return ModelRequest(
        moment(made.at),
        made.model,
        made.agent,
        made.to_sdk,
        made.instructions,
        made.tools,
        [*map(_message, made.messages)],
        made.context,
        made.content,
        made.reasoning,
        [_call(each.call, each.at, each.duration) for each in made.calls],
        made.finish_reason,
        made.failure,
        _milliseconds(made.duration),
        made.tokens_used,
        made.cost_usd,
        [*map(_hook, made.hooks)],
    )


def _hook(run: holodeck.HookRun) -> HookRun:
    timing = moment(run.at), round(1000 * run.duration)
    return HookRun(run.when, run.name, run.outcome, *timing, run.text, run.call_id or None)


def _message(message: holodeck.Message) -> SentMessage:
    files = [SentFile(file.name, file.mime_type, file.text) for file in message.files]
    return SentMessage(message.role, message.content, files, [*map(_call, message.tool_calls)])


def _call(call: holodeck.ToolCall, at: float | None = None, took: float | None = None) -> SentCall:
    when = moment(at) if at else None, _milliseconds(took)
    return SentCall(call.id, call.name, call.arguments, call.status, call.result, *when)


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(1000 * seconds)


OPERATIONS = [
    Operation(
        "GET",
        "/sessions/{session_id}/turns/{message_id}/requests",
        list_requests,
        replies={200: RequestList},
        errors=(404, 422, 503),
    )
]
