"""Runs that nobody waits for: `Prefer: respond-async` (RFC 7240), and the addresses to poll."""

from contextlib import suppress
from typing import Literal
from urllib.parse import quote
from urllib.request import parse_http_list

import anyio
from blacksheep import Request, Response
from msgspec import Struct

from holodeck import NotFoundError, NotReadyError, Reply, Run, Session, Turn, TurnRecord
from transports.failures import reported
from transports.http.operations import Exchange, Operation, json_response
from transports.http.problems import Problem, problem
from transports.http.rest.replies import (
    Awaited,
    ChatResponse,
    Spent,
    awaited,
    chat_response,
    spend_of,
    whole,
)
from transports.runs import read_run


class AcceptedTurn(Struct):
    """The request is stored. The `Location` header says where its run's outcome will be."""

    message_id: str
    run_id: str
    session_id: str


class OpenTurn(Struct):
    message_id: str
    run_id: str
    session_id: str
    status: Literal["queued", "running"]
    waiting_for: list[Awaited]


class FailedTurn(Spent):
    """`error` is what the chat route would have answered."""

    message_id: str
    run_id: str
    session_id: str
    status: Literal["failed", "interrupted"]
    waiting_for: list[Awaited]
    error: Problem
    execution_time_ms: int


REPLIES = {200: ChatResponse, 202: AcceptedTurn}
REPLY_HEADERS = {
    202: {"Location": "The run's address.", "Preference-Applied": "`respond-async`"},
}


def prefers_async(exchange: Exchange) -> bool:
    return "respond-async" in _preferences(exchange.request)


async def whole_or_accepted(exchange: Exchange, turn: Turn) -> Response:
    """The turn's reply, unless the client prefers not to wait for it, or not that long."""
    session = exchange.session(turn.session_id)
    if not prefers_async(exchange):
        return await whole(exchange, session, turn)
    wait = _preferences(exchange.request).get("wait", "")
    if wait.isdecimal() and (seconds := float(wait)):
        with anyio.move_on_after(seconds), suppress(NotReadyError):
            return await whole(exchange, session, turn)
    response = accepted(exchange, turn)
    response.add_header(b"preference-applied", b"respond-async")
    return response


def accepted(exchange: Exchange, turn: Turn) -> Response:
    path = f"{exchange.base_path}/sessions/{quote(turn.session_id, safe='')}"
    response = json_response(AcceptedTurn(turn.id, turn.run_id, turn.session_id), 202)
    response.add_header(b"location", f"{path}/runs/{turn.run_id}".encode())
    return response


async def show_run(exchange: Exchange) -> Response:
    """Read a run's state and what it waits for, and then its outcome.

    `Prefer: respond-async` leads here. The reply is that of all the run's turns, and `message_id`
    is the latest one's. A run that failed is a 200 too, so that an error status always concerns
    this request, and never the run.
    """
    session = exchange.session(exchange.path("session_id"))
    run = await read_run(session, exchange.path("run_id"))
    if run.reply and not run.reply.failure:
        return json_response(chat_response(run.reply, run.waiting_for, new_session=run.new_session))
    return _without_reply(session, run, run.turn_ids[-1], run.reply or run.turns[-1])


async def show_turn(exchange: Exchange) -> Response:
    """Read one turn's state, and then its reply or failure.

    A turn that was suspended stays so. Its run's address has the outcome.
    """
    session, turn_id = exchange.session(exchange.path("session_id")), exchange.path("message_id")
    if not (run := await session.run(turn_id)):
        raise NotFoundError(f"Session {session.id!r} has no turn {turn_id!r}.")
    turn = run.turns[run.turn_ids.index(turn_id)]
    if turn.failure or turn.status in ("queued", "running"):
        return _without_reply(session, run, turn_id, turn)
    return await whole(exchange, session, await session.join(turn_id))


def _without_reply(session: Session, run: Run, turn_id: str, state: Reply | TurnRecord) -> Response:
    """The body for work that has failed, or has yet to end."""
    ids, waits = (turn_id, run.id, session.id), awaited(run.waiting_for)
    if state.failure:
        spend = spend_of(state)
        cause = reported(state.failure.exception())
        error = problem(cause, session_id=session.id, run_id=run.id, **spend)
        ending: Literal["failed", "interrupted"]
        ending = "interrupted" if state.status == "interrupted" else "failed"
        return json_response(FailedTurn(*ids, ending, waits, error, **spend))
    is_queued = state.status == "queued"
    response = json_response(OpenTurn(*ids, "queued" if is_queued else "running", waits))
    response.add_header(b"retry-after", b"1")
    return response


def _preferences(request: Request) -> dict[str, str]:
    """Each preference's value, without its parameters. Of a repeated one, the first counts."""
    found: dict[str, str] = {}
    for header in request.get_headers(b"prefer"):
        for preference in parse_http_list(header.decode("latin-1")):
            name, _, value = preference.partition(";")[0].partition("=")
            found.setdefault(name.strip().lower(), value.strip().strip('"'))
    return found


OPERATIONS = [
    Operation(
        "GET",
        f"/sessions/{{session_id}}/{path}",
        handler,
        replies={200: OpenTurn | ChatResponse | FailedTurn},
        errors=(404, 409, 422, 503),
    )
    for path, handler in [("runs/{run_id}", show_run), ("turns/{message_id}", show_turn)]
]
