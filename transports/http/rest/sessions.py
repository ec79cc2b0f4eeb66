"""The REST routes of stored conversations: list, read, join, cancel, approve and delete."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec
from blacksheep import Response
from msgspec import Meta, Struct

from holodeck import FinishReason, InvalidRequestError, Message, NotFoundError, Session, TurnRecord
from holodeck.hosting import MAX_PAGE
from transports.http.bodies import read_json
from transports.http.messages import question_id
from transports.http.operations import Exchange, Operation, json_response
from transports.http.rest.background import REPLIES, REPLY_HEADERS, whole_or_accepted
from transports.http.rest.chat import TURN_ERRORS
from transports.http.rest.replies import (
    EVENTS,
    CallStatus,
    PendingApproval,
    approvals,
    bookmark,
    streamed,
)

Limit = Annotated[int, Meta(ge=1, le=MAX_PAGE)]
Timestamp = Annotated[datetime, Meta(tz=True)]


class Paging(Struct):
    limit: Limit = 50
    after: str = ""


class SessionSummary(Struct):
    session_id: str
    title: str
    created_at: Timestamp
    updated_at: Timestamp


class SessionList(Struct):
    """`next` is what to pass as `after` for the following page."""

    sessions: list[SessionSummary]
    next: str | None


class FileSummary(Struct):
    filename: str
    mime_type: str


class ToolCall(Struct):
    """With `outcome_unknown`, the call was cut off and may have taken effect."""

    id: str
    name: str
    arguments: dict[str, Any]
    status: CallStatus
    result: str | None
    outcome_unknown: bool


class StoredMessage(Struct, omit_defaults=True):
    """A turn's last assistant message has its `status`, and its `finish_reason` or `error`."""

    id: str
    role: Literal["user", "assistant"]
    content: str
    status: str | None = None
    error: str | None = None
    files: tuple[FileSummary, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    finish_reason: FinishReason | None = None


class SessionDetail(Struct):
    session_id: str
    busy: bool
    pending_approvals: list[PendingApproval]
    messages: list[StoredMessage]


class Decision(Struct):
    approve: bool


async def list_sessions(exchange: Exchange) -> Response:
    """List the conversations, the most recently used first."""
    try:
        paging = msgspec.convert(exchange.query(), Paging, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"The query is not valid: {error}") from None
    page = await exchange.runtime.sessions(
        owner=exchange.owner, limit=paging.limit, after=paging.after or None
    )
    listed = [
        SessionSummary(info.id, info.title, _moment(info.created_at), _moment(info.updated_at))
        for info in page.sessions
    ]
    return json_response(SessionList(listed, page.next))


async def read_session(exchange: Exchange) -> Response:
    """Read a conversation."""
    session = _session(exchange)
    if not (transcript := await session.transcript(file_contents=False)):
        raise NotFoundError(f"No session has the id {session.id!r}.")
    messages = [message for turn in transcript.turns for message in _messages(turn)]
    pending = approvals(transcript.pending)
    return json_response(SessionDetail(session.id, transcript.busy, pending, messages))


async def join_stream(exchange: Exchange) -> Response:
    """Join the running or latest turn.

    The stream begins at the turn's start, or after `Last-Event-ID`. After the final event of a
    turn there is nothing more, and the status is 204.
    """
    cut = bookmark(exchange)
    return streamed(await _session(exchange).join(cut.turn_id if cut else None), cut)


async def cancel_turn(exchange: Exchange) -> Response:
    """Cancel the running turn, keeping its text so far."""
    await _session(exchange).cancel()
    return Response(204)


async def answer_approval(exchange: Exchange) -> Response:
    """Approve or deny a tool call.

    The conversation goes on in a new turn, which streams if `Accept` is `text/event-stream`. The
    first answer holds: a repeat gives the same turn. `Prefer: respond-async` works as in chat.
    """
    cut, decision = bookmark(exchange), await read_json(exchange.request, Decision)
    turn = await _session(exchange).approve(exchange.path("tool_call_id"), decision.approve)
    if "text/event-stream" in (exchange.header(b"accept") or ""):
        return streamed(turn, cut)
    return await whole_or_accepted(exchange, turn)


async def delete_session(exchange: Exchange) -> Response:
    """Delete a conversation, known or not, and cancel its running turn."""
    await _session(exchange).delete()
    return Response(204)


def _session(exchange: Exchange) -> Session:
    return exchange.session(exchange.path("session_id"))


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _messages(turn: TurnRecord) -> Iterator[StoredMessage]:
    if turn.message:
        files = tuple(FileSummary(file.name, file.mime_type) for file in turn.message.files)
        yield StoredMessage(question_id(turn), "user", turn.message.content, files=files)
    replies = [_reply(turn, reply) for reply in turn.replies]
    # A turn that has said nothing still needs a message to carry its status, unless it only
    # passed an answer on.
    if not replies and (turn.message or turn.status != "suspended"):
        replies.append(StoredMessage(turn.id, "assistant", ""))
    if replies:
        replies[-1].status = turn.status
        replies[-1].error = turn.failure.message if turn.failure else None
        replies[-1].finish_reason = turn.finish_reason
    yield from replies


def _reply(turn: TurnRecord, reply: Message) -> StoredMessage:
    calls = tuple(
        ToolCall(call.id, call.name, call.arguments, call.status, call.result, call.outcome_unknown)
        for call in reply.tool_calls
    )
    return StoredMessage(
        reply.id or turn.id, "assistant", reply.content, tool_calls=calls, reasoning=reply.reasoning
    )


_SESSION = "/sessions/{session_id}"
OPERATIONS = [
    Operation(
        "GET",
        "/sessions",
        list_sessions,
        parameters={"limit": Limit, "after": str},
        replies={200: SessionList},
        errors=(422, 503),
    ),
    Operation("GET", _SESSION, read_session, replies={200: SessionDetail}, errors=(404, 422, 503)),
    Operation("DELETE", _SESSION, delete_session, replies={204: None}, errors=(409, 422, 503)),
    Operation(
        "GET",
        f"{_SESSION}/stream",
        join_stream,
        parameters={"Last-Event-ID": str},
        replies={204: None},
        events=EVENTS,
        errors=(404, 409, 422, 503),
    ),
    Operation("POST", f"{_SESSION}/cancel", cancel_turn, replies={204: None}, errors=(422, 503)),
    Operation(
        "POST",
        f"{_SESSION}/approvals/{{tool_call_id}}",
        answer_approval,
        body=Decision,
        parameters={"Prefer": str},
        replies=REPLIES,
        reply_headers=REPLY_HEADERS,
        events=EVENTS,
        errors=TURN_ERRORS,
    ),
]
