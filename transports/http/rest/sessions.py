"""The REST routes of stored conversations: find, read, rename, join, cancel and delete."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

from blacksheep import Response
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict, replace

import holodeck
from holodeck import FinishReason, Message, NotFoundError, Session, TokenUsage, TurnRecord
from transports.failures import client_message
from transports.http.bodies import read_json
from transports.http.histories import question_id
from transports.http.operations import Exchange, Operation, json_response
from transports.http.rest.replies import (
    EVENTS,
    Awaited,
    CallStatus,
    PendingApproval,
    Spent,
    approvals,
    awaited,
    bookmark,
    cost_of,
    spend_of,
    streamed,
    wants_progress,
)
from transports.http.rest.values import PAGING, Limit, Paging, Timestamp, moment
from transports.times import seconds_of


class SessionSummary(Struct, omit_defaults=True):
    """`status` is that of its latest run. A search's `excerpt` is from the turn `message_id`."""

    session_id: str
    title: str
    created_at: Timestamp
    updated_at: Timestamp
    status: holodeck.Status | None
    excerpt: str = ""
    message_id: str = ""


class SessionQuery(Paging):
    q: str = ""
    status: holodeck.Status | UnsetType = UNSET
    since: str = ""


class SessionList(Struct):
    """`next` is what to pass as `after` for the following page.

    A search has `titles_only`, which is true on a store that cannot look into conversations.
    """

    sessions: list[SessionSummary]
    next: str | None
    titles_only: bool | UnsetType = UNSET


class NewTitle(Struct):
    title: str


class TranscriptQuery(Struct):
    limit: Limit | UnsetType = UNSET
    before: str = ""
    branch: str = ""


class CancelQuery(Struct):
    message_id: str = ""


class FileSummary(Struct, omit_defaults=True):
    """`filename` repeats `name`. With an `id`, `/files/{id}` serves it."""

    name: str
    filename: str
    mime_type: str
    id: str | None = None
    size: int | None = None


class Decision(Struct):
    """What became of a request for approval. `by` is the owner who answered, if one did."""

    outcome: Literal["approved", "denied", "expired", "withdrawn"]
    by: str | None
    at: Timestamp
    reason: str


class ToolCall(Struct, omit_defaults=True):
    """With `outcome_unknown`, the call was cut off and may have taken effect.

    With `agent`, it is a child agent's call that came up for approval. A workflow's step has
    the `duration_ms` for which it ran.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    status: CallStatus
    result: str | None
    outcome_unknown: bool
    decision: Decision | None = None
    agent: str | None = None
    child: "Child | None" = None
    duration_ms: int | None = None


class Child(Struct):
    """What another agent did for a call."""

    agent: str
    tool_calls: list[ToolCall]


class Summary(Spent):
    """What the model sees from here on, in place of the turns up to the one named by `through`."""

    text: str
    through: str


class StoredMessage(Struct, omit_defaults=True):
    """A turn's last assistant message has its `status`, spend, and `finish_reason` or `error`.

    A user's message that was edited or answered anew has `versions`: each one's turn, oldest first.
    One that the model is not shown, as when the provider has refused it, is `left_out`.
    An `error` that is `retriable` may pass if the run is resumed.
    That last message also has the `feedback` that the user has given on the turn.
    A reply `by_person` was written by a person who had taken the conversation over.
    One that such a person has cut short is `taken_over`.
    """

    id: str
    role: Literal["user", "assistant"]
    content: str
    run_id: str
    status: str | None = None
    error: str | None = None
    retriable: bool = False
    files: tuple[FileSummary, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    finish_reason: FinishReason | None = None
    tokens_used: TokenUsage | UnsetType = UNSET
    cost_usd: float | UnsetType | None = UNSET
    model: str | UnsetType | None = UNSET
    execution_time_ms: int | UnsetType = UNSET
    agent: str | None = None
    sources: tuple[holodeck.Source, ...] = ()
    summary: Summary | None = None
    versions: tuple[str, ...] = ()
    left_out: bool = False
    feedback: holodeck.Feedback | None = None
    by_person: bool = False
    taken_over: bool = False


class SessionDetail(Struct, omit_defaults=True):
    """`earlier` is what to pass as `before` for the page before this one, if there is one.

    With `takeover`, the agent has `requested` a person, or one is `active` in its place.
    """

    session_id: str
    title: str
    busy: bool
    pending_approvals: list[PendingApproval]
    messages: list[StoredMessage]
    earlier: str | None = None
    state: dict[str, Any] | UnsetType = UNSET
    waiting_for: list[Awaited] = []
    takeover: Literal["requested", "active"] | None = None


async def list_sessions(exchange: Exchange) -> Response:
    """List the conversations, the most recently used first.

    With `q`, only those that have all of its words. With `status`, only those whose latest run has
    it. With `since`, a date or a time as in ISO 8601, only those used from then on.
    """
    runtime, query = exchange.runtime, exchange.query(SessionQuery)
    words = query.q.strip()
    search = partial(runtime.search_sessions, words, excerpts=True)
    read = search if words else partial(runtime.sessions)
    page = await read(
        owner=exchange.caller.owner,
        limit=query.limit,
        after=query.after or None,
        status=query.status or None,
        since=seconds_of(query.since) if query.since else None,
    )
    listed = [
        SessionSummary(
            info.id,
            info.title,
            moment(info.created_at),
            moment(info.updated_at),
            info.status,
            info.excerpt,
            info.turn_id,
        )
        for info in page.sessions
    ]
    return json_response(SessionList(listed, page.next, page.titles_only if words else UNSET))


async def read_session(exchange: Exchange) -> Response:
    """Read a conversation.

    `limit` gives only the last so many turns, of those `before` a turn if one is named. `branch`
    names a turn whose latest branch is to be shown in place of the present one.
    """
    session = _session(exchange)
    return json_response(detail(session, await page_of(exchange, session)))


async def page_of(exchange: Exchange, session: Session) -> holodeck.Transcript:
    query = exchange.query(TranscriptQuery)
    transcript = await session.transcript(
        file_contents=False, limit=query.limit or None, before=query.before, branch=query.branch
    )
    if not transcript:
        raise NotFoundError(f"No session has the id {session.id!r}.")
    return transcript


def detail(session: Session, transcript: holodeck.Transcript) -> SessionDetail:
    pending, state = approvals(transcript.pending), transcript.state or UNSET
    asked_after = defaultdict(list)
    for turn in sorted((*transcript.turns, *transcript.forks), key=lambda turn: turn.id):
        if turn.message:
            asked_after[turn.parent].append(turn.id)
    messages = [m for turn in transcript.turns for m in _messages(turn, asked_after[turn.parent])]
    return SessionDetail(
        session.id,
        transcript.title,
        transcript.busy,
        pending,
        messages,
        transcript.earlier,
        state,
        awaited(transcript.waiting_for),
        takeover=transcript.takeover.status if transcript.takeover else None,
    )


async def join_stream(exchange: Exchange) -> Response:
    """Join the running or latest turn.

    The stream begins at the turn's start, or after `Last-Event-ID`. After the final event of a
    turn there is nothing more, and the status is 204.
    """
    cut, progress = bookmark(exchange), wants_progress(exchange)
    return streamed(await _session(exchange).join(cut.turn_id if cut else None), cut, progress)


async def cancel_turn(exchange: Exchange) -> Response:
    """Cancel the turn that `message_id` names, or else the running one, keeping its text so far."""
    await _session(exchange).cancel(exchange.query(CancelQuery).message_id or None)
    return Response(204)


async def rename_session(exchange: Exchange) -> Response:
    """Give a conversation a title."""
    await _session(exchange).rename((await read_json(exchange.request, NewTitle)).title)
    return Response(204)


async def delete_session(exchange: Exchange) -> Response:
    """Delete a conversation, known or not, and cancel its running turn."""
    await _session(exchange).delete()
    return Response(204)


def _session(exchange: Exchange) -> Session:
    return exchange.session(exchange.path("session_id"))


def _messages(turn: TurnRecord, versions: Sequence[str]) -> Iterator[StoredMessage]:
    if turn.message:
        files = tuple(map(_upload, turn.message.files))
        yield StoredMessage(
            question_id(turn),
            "user",
            turn.message.content,
            turn.run_id,
            files=files,
            versions=(*versions,) if len(versions) > 1 else (),
            left_out=turn.left_out,
        )
    replies = [_reply(turn, reply) for reply in turn.replies]
    # A turn that has said nothing still needs a message to carry its status, unless it only
    # passed an answer on, or was for a person.
    if not (replies or turn.taken_over) and (turn.message or turn.status != "suspended"):
        replies.append(StoredMessage(turn.id, "assistant", "", turn.run_id, agent=turn.agent))
    elif replies and replies[-1].agent != turn.agent:  # So does an agent that has taken over.
        own_id = f"{turn.id}-{len(replies)}"
        replies.append(StoredMessage(own_id, "assistant", "", turn.run_id, agent=turn.agent))
    if replies:
        replies[-1].status = turn.status
        replies[-1].error = client_message(turn.failure.exception()) if turn.failure else None
        replies[-1].retriable = bool(turn.failure and turn.failure.retriable)
        replies[-1].finish_reason = turn.finish_reason
        replies[-1].sources = turn.sources
        replies[-1].taken_over = turn.taken_over
        replies[-1].feedback = turn.feedback
        replies[-1].files = tuple(FileSummary(filename=f.name, **asdict(f)) for f in turn.files)
        if made := turn.summary:
            replies[-1].summary = Summary(made.text, made.through, **cost_of(made))
        if turn.status not in ("queued", "running"):
            replies[-1] = replace(replies[-1], **spend_of(turn))
    yield from replies


def _upload(file: holodeck.Attachment) -> FileSummary:
    """Without its original, an image is served as the model got it."""
    file_id = file.id or (file.digest if file.image is not None else file.file_id)
    size = file.original.size if file.original else None
    return FileSummary(file.name, file.name, file.mime_type, file_id, size)


def _reply(turn: TurnRecord, reply: Message) -> StoredMessage:
    calls = tuple(map(_call, reply.tool_calls))
    return StoredMessage(
        reply.id or turn.id,
        "assistant",
        reply.content,
        turn.run_id,
        tool_calls=calls,
        reasoning=reply.reasoning,
        agent=reply.agent,
        by_person=bool(reply.person),
    )


def _call(call: holodeck.ToolCall) -> ToolCall:
    shown = ToolCall(
        call.id, call.name, call.arguments, call.status, call.result, call.outcome_unknown
    )
    if made := call.decision:
        shown.decision = Decision(made.outcome, made.by, moment(made.at), made.reason)
    shown.agent = call.agent
    shown.duration_ms = None if call.duration is None else round(1000 * call.duration)
    if call.child:
        shown.child = Child(call.child.agent, [*map(_call, call.child.tool_calls)])
    return shown


_SESSION = "/sessions/{session_id}"
OPERATIONS = [
    Operation(
        "GET",
        "/sessions",
        list_sessions,
        parameters={**PAGING, "q": str},
        replies={200: SessionList},
        errors=(422, 503),
    ),
    Operation(
        "GET",
        _SESSION,
        read_session,
        parameters={"limit": Limit, "before": str, "branch": str},
        replies={200: SessionDetail},
        errors=(404, 422, 503),
    ),
    Operation(
        "PATCH",
        _SESSION,
        rename_session,
        body=NewTitle,
        replies={204: None},
        errors=(404, 409, 422, 503),
    ),
    Operation("DELETE", _SESSION, delete_session, replies={204: None}, errors=(409, 422, 503)),
    Operation(
        "GET",
        f"{_SESSION}/stream",
        join_stream,
        parameters={"Last-Event-ID": str, "progress": bool},
        replies={204: None},
        events=EVENTS,
        errors=(404, 409, 422, 503),
    ),
    Operation(
        "POST",
        f"{_SESSION}/cancel",
        cancel_turn,
        parameters={"message_id": str},
        replies={204: None},
        errors=(422, 503),
    ),
]
