"""The routes by which operators find, read, resume and cancel anybody's conversation."""

from contextlib import suppress
from datetime import date
from typing import Any, Literal

from anyio import to_thread
from blacksheep import Response
from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import asdict, fields

from holodeck import AlreadyDecidedError, NotFoundError, Rating, Session, Status
from holodeck.hosting import Overview
from transports.http.operations import Exchange, json_response
from transports.http.operator.audited import audited, on_conversation
from transports.http.rest import events, files, inspector, sessions
from transports.http.rest.background import AcceptedTurn
from transports.http.rest.chat import TURN_ERRORS
from transports.http.rest.values import Limit, Paging, Timestamp, moment
from transports.runs import read_run
from transports.times import seconds_of


class _ListQuery(Paging):
    """A form sends a filter that is not set as an empty one."""

    owner: str = ""
    status: Status | Literal[""] = ""
    since: str = ""
    rating: Rating | Literal[""] = ""
    sort: Literal["recent", "cost", ""] = ""


class _Period(Struct):
    since: date | UnsetType = UNSET
    until: date | UnsetType = UNSET


class _RunQuery(Struct):
    run_id: str = ""


class OwnedSession(Struct):
    """`status` is that of its latest run. `up` and `down` count its rated replies."""

    owner: str
    session_id: str
    title: str
    created_at: Timestamp
    updated_at: Timestamp
    status: Status | None
    cost_usd: float | None
    up: int
    down: int


class OwnedSessionList(Struct):
    """`next` is what to pass as `after` for the following page."""

    sessions: list[OwnedSession]
    next: str | None


class Person(Struct):
    """Who has taken the conversation over, if anybody has yet, and why the agent asked for one."""

    by: str | None
    reason: str


class AnySessionDetail(sessions.SessionDetail, omit_defaults=True):
    """`writers` names the operator behind each message that is `by_person`, by the message's id."""

    person: Person | None = None
    writers: dict[str, str] = field(default_factory=dict)


class SavedCase(Struct):
    """One item for `test_cases`."""

    yaml: str


async def list_all_sessions(exchange: Exchange) -> Response:
    """List everyone's conversations: the most recently used first, or with `sort` the costliest.

    With `status`, only those whose latest run has it. With `rating`, only those in which a reply
    has it. With `since`, a date or a time as in ISO 8601, only those used from then on.
    """
    query = exchange.query(_ListQuery)
    page = await exchange.runtime.console.sessions(
        owner=query.owner or None,
        status=query.status or None,
        since=seconds_of(query.since) if query.since else None,
        rating=query.rating or None,
        sort=query.sort or "recent",
        limit=query.limit,
        after=query.after or None,
    )
    listed = [
        OwnedSession(
            *(s.owner, s.id, s.title, moment(s.created_at), moment(s.updated_at)),
            *(s.status, s.cost_usd, s.up, s.down),
        )
        for s in page.sessions
    ]
    return json_response(OwnedSessionList(listed, page.next))


async def read_overview(exchange: Exchange) -> Response:
    """Count runs, failures, cost, time to first text and ratings, by day and by edition.

    `since` and `until` are days of UTC, and both are included. By default, they span the last 30.
    """
    period = exchange.query(_Period)
    return json_response(
        await exchange.runtime.console.overview(period.since or None, period.until or None)
    )


async def read_any_session(exchange: Exchange, session: Session) -> Response:
    """Read anybody's conversation, whatever `show` leaves out for its owner."""
    transcript = await sessions.page_of(exchange, session)
    detail, taken = (
        AnySessionDetail(**asdict(sessions.detail(session, transcript))),
        transcript.takeover,
    )
    detail.person = Person(taken.by, taken.reason) if taken else None
    replies = (reply for turn in transcript.turns for reply in turn.replies)
    detail.writers = {reply.id: reply.person for reply in replies if reply.id and reply.person}
    return json_response(detail)


async def list_any_requests(exchange: Exchange, session: Session) -> Response:
    """Show each model request of anybody's turn, as it was sent."""
    return await inspector.requests_of(session, exchange.path("message_id"))


async def read_any_file(exchange: Exchange, session: Session) -> Response:
    """Download a file of the conversation's owner: an upload, or one that a reply has given."""
    return await files.download(exchange, exchange.path("owner"))


async def resume_any_run(exchange: Exchange, session: Session) -> Response:
    """Carry on the latest run, which has failed or was interrupted, with its owner's roles.

    It answers once the turn is stored. Any other run gives 409, and so does one that is not the
    one that `run_id` names.
    """
    turn = await session.resume(exchange.query(_RunQuery).run_id or None, background=True)
    return json_response(AcceptedTurn(turn.id, turn.run_id, session.id), 202)


async def cancel_any_run(exchange: Exchange, session: Session) -> Response:
    """Cancel the run that `run_id` names, or else all that work or wait in the conversation."""
    if run_id := exchange.query(_RunQuery).run_id:
        runs = [await read_run(session, run_id)]
    else:
        runs = await session.runs()
    # The last goes first, or else to cancel one would start the one that is queued behind it.
    for run in reversed(runs):
        if run.status in ("queued", "running", "suspended"):
            await _cancel(session, run.id)
    return Response(204)


async def _cancel(session: Session, run_id: str) -> None:
    """An approver may answer meanwhile, or the turn may come to a wait."""
    for _ in range(3):
        run = await read_run(session, run_id)
        if run.status in ("queued", "running"):
            await (await session.join(run.turn_ids[-1])).cancel()
        elif run.waiting_for or run.status == "suspended":  # It may wait only for a release.
            with suppress(AlreadyDecidedError):
                await (await session.withdraw(run.id)).result()
        else:
            return


async def send_any_event(exchange: Exchange, session: Session) -> Response:
    """Send an event to anybody's workflow, in its owner's place.

    For an event that names its `senders`, the operator needs one of those roles too.
    """
    owner, roles = exchange.path("owner"), exchange.caller.roles
    return await events.send_to(
        exchange, exchange.runtime.session(session.id, owner=owner, roles=roles)
    )


async def make_test_case(exchange: Exchange, session: Session) -> Response:
    """Write a conversation as a test case, which expects what happened in it.

    Its attachments are saved in the agent's folder, where the case names them.
    """
    from holodeck.evaluation import as_test_case

    if not (transcript := await session.transcript()):
        raise NotFoundError("The conversation has been deleted.")
    agent, owner = exchange.runtime.agent, exchange.path("owner")
    return json_response(
        SavedCase(await to_thread.run_sync(as_test_case, agent, transcript, owner))
    )


_FILTERS = {each.name: each.type for each in fields(_ListQuery)}
OPERATIONS = [
    audited(
        "GET",
        "/operator/sessions",
        "list",
        list_all_sessions,
        parameters=_FILTERS,
        replies={200: OwnedSessionList},
    ),
    audited(
        "GET",
        "/operator/overview",
        "overview",
        read_overview,
        parameters={"since": date, "until": date},
        replies={200: Overview},
    ),
    on_conversation(
        "GET",
        "",
        "read",
        read_any_session,
        parameters={"limit": Limit, "before": str, "branch": str},
        replies={200: AnySessionDetail},
    ),
    on_conversation(
        "GET",
        "/turns/{message_id}/requests",
        "inspect",
        list_any_requests,
        replies={200: inspector.RequestList},
    ),
    on_conversation("GET", "/files/{file_id}", "download", read_any_file, replies={200: bytes}),
    on_conversation(
        "POST",
        "/resume",
        "resume",
        resume_any_run,
        parameters={"run_id": str},
        replies={202: AcceptedTurn},
        errors=TURN_ERRORS,
    ),
    on_conversation(
        "POST",
        "/cancel",
        "cancel",
        cancel_any_run,
        parameters={"run_id": str},
        replies={204: None},
        errors=(409,),
    ),
    on_conversation(
        "POST",
        "/events/{event}",
        "event",
        send_any_event,
        body=Any,
        example={"reference": "A-17"},
        parameters={"Idempotency-Key": str},
        replies={202: None},
        errors=(409, 413, 429),
    ),
    on_conversation("POST", "/test-case", "test_case", make_test_case, replies={200: SavedCase}),
]
