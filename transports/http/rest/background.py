"""Turns that nobody waits for: `Prefer: respond-async` (RFC 7240), and the address to poll."""

from contextlib import suppress
from typing import Literal
from urllib.parse import quote
from urllib.request import parse_http_list

import anyio
from blacksheep import Request, Response
from msgspec import Struct

from holodeck import NotFoundError, NotReadyError, Session, TokenUsage, Turn, TurnRecord
from transports.failures import reported
from transports.http.operations import Exchange, Operation, json_response
from transports.http.problems import Problem, problem
from transports.http.rest.replies import ChatResponse, spend_of, whole

_RECENT = 40
"""Turns among which one that is polled for nearly always is."""


class AcceptedTurn(Struct):
    """The message is stored. The `Location` header says where its reply will be."""

    message_id: str
    session_id: str


class OpenTurn(Struct):
    message_id: str
    session_id: str
    status: Literal["queued", "running"]


class FailedTurn(Struct):
    """`error` is what the chat route would have answered."""

    message_id: str
    session_id: str
    status: Literal["failed", "interrupted"]
    error: Problem
    tokens_used: TokenUsage
    cost_usd: float | None
    model: str | None
    execution_time_ms: int


REPLIES = {200: ChatResponse, 202: AcceptedTurn}
REPLY_HEADERS = {
    202: {"Location": "The turn's address.", "Preference-Applied": "`respond-async`"},
}


async def whole_or_accepted(exchange: Exchange, turn: Turn) -> Response:
    """The turn's reply, unless the client prefers not to wait for it, or not that long."""
    preferred = _preferences(exchange.request)
    if "respond-async" not in preferred:
        return await whole(exchange, turn)
    if (wait := preferred.get("wait", "")).isdecimal() and (seconds := float(wait)):
        with anyio.move_on_after(seconds), suppress(NotReadyError):
            return await whole(exchange, turn)
    path = f"{exchange.base_path}/sessions/{quote(turn.session_id, safe='')}"
    response = json_response(AcceptedTurn(turn.id, turn.session_id), 202)
    response.add_header(b"location", f"{path}/turns/{turn.id}".encode())
    response.add_header(b"preference-applied", b"respond-async")
    return response


async def read_turn(exchange: Exchange) -> Response:
    """Read a turn's state, and then its reply or failure.

    `Prefer: respond-async` leads here. A turn that failed is a 200 too, so that an error status
    always concerns this request, and never the turn.
    """
    session, turn_id = exchange.session(exchange.path("session_id")), exchange.path("message_id")
    if not (turn := await _find(session, turn_id, _RECENT) or await _find(session, turn_id, None)):
        raise NotFoundError(f"Session {session.id!r} has no turn {turn_id!r}.")
    match turn.status:
        case "queued" | "running":
            response = json_response(OpenTurn(turn.id, session.id, turn.status))
            response.add_header(b"retry-after", b"1")
            return response
        case "failed" | "interrupted" if turn.failure:
            error = problem(reported(turn.failure.exception()), **spend_of(turn))
            return json_response(
                FailedTurn(turn.id, session.id, turn.status, error, **spend_of(turn))
            )
    return await whole(exchange, await session.join(turn.id))


async def _find(session: Session, turn_id: str, limit: int | None) -> TurnRecord | None:
    transcript = await session.transcript(file_contents=False, limit=limit)
    turns = (*transcript.turns, *transcript.forks) if transcript else ()
    return next((each for each in turns if each.id == turn_id), None)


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
        "/sessions/{session_id}/turns/{message_id}",
        read_turn,
        replies={200: OpenTurn | ChatResponse | FailedTurn},
        errors=(404, 409, 422, 503),
    )
]
