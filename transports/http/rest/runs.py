"""The REST routes that move a run on: answer or withdraw a request, and resume after a failure."""

from collections.abc import Awaitable, Callable

import anyio
from blacksheep import Response
from msgspec import Struct

from holodeck import Approval, Session, Turn
from transports.http.bodies import read_json
from transports.http.operations import Exchange, Operation
from transports.http.rest.background import REPLIES, REPLY_HEADERS, prefers_async, whole_or_accepted
from transports.http.rest.chat import TURN_ERRORS
from transports.http.rest.replies import EVENTS, bookmark, streamed, wants_progress
from transports.http.rest.values import Verdict
from transports.runs import until_ended

_WITHDRAWAL_SECONDS = 2.0
"""How long to wait for a withdrawal to show in its run. It may be behind a long turn."""


class _ResumeQuery(Struct):
    run_id: str = ""


async def answer_approval(exchange: Exchange) -> Response:
    """Approve or deny a tool call.

    The run goes on in a new turn, which streams if `Accept` is `text/event-stream`. The first
    answer holds: a repeat gives the same turn. `Prefer: respond-async` works as in chat.
    A request that names `approvers` is not the caller's to answer, and gives 403.
    """
    verdict = await read_json(exchange.request, Verdict)
    answer = Approval(exchange.path("tool_call_id"), verdict.approve, verdict.reason or "")
    return await _go_on(
        exchange,
        lambda background: _session(exchange).submit(answers=[answer], background=background),
    )


async def withdraw_request(exchange: Exchange) -> Response:
    """Withdraw a request for approval.

    The call never runs, and no model is asked. The run's other requests stand. A withdrawal may
    be repeated. A request that was answered or has expired gives 409.
    """
    turn = await _session(exchange).withdraw(exchange.path("tool_call_id"), alone=True)
    with anyio.move_on_after(_WITHDRAWAL_SECONDS):
        await until_ended(turn)
    return Response(204)


async def resume_run(exchange: Exchange) -> Response:
    """Carry on the latest run, which has failed or was interrupted.

    No finished call runs again, nor one of unknown outcome. Any other run gives 409, and so does
    one that was imported, or is not the one that `run_id` names. The turn streams if `Accept` is
    `text/event-stream`, and `Prefer: respond-async` works as in chat.
    """
    run_id = exchange.query(_ResumeQuery).run_id or None
    return await _go_on(
        exchange, lambda background: _session(exchange).resume(run_id, background=background)
    )


async def _go_on(exchange: Exchange, start: Callable[[bool], Awaitable[Turn]]) -> Response:
    """`start` is told whether the turn is one that nobody waits for."""
    cut, progress = bookmark(exchange), wants_progress(exchange)
    if "text/event-stream" in (exchange.header(b"accept") or ""):
        return streamed(await start(False), cut, progress)
    return await whole_or_accepted(exchange, await start(prefers_async(exchange)))


def _session(exchange: Exchange) -> Session:
    return exchange.session(exchange.path("session_id"))


_REQUEST = "/sessions/{session_id}/approvals/{tool_call_id}"
OPERATIONS = [
    Operation(
        "POST",
        _REQUEST,
        answer_approval,
        body=Verdict,
        parameters={"Prefer": str, "progress": bool},
        replies=REPLIES,
        reply_headers=REPLY_HEADERS,
        events=EVENTS,
        errors=TURN_ERRORS,
    ),
    Operation(
        "DELETE", _REQUEST, withdraw_request, replies={204: None}, errors=(404, 409, 422, 503)
    ),
    Operation(
        "POST",
        "/sessions/{session_id}/resume",
        resume_run,
        parameters={"run_id": str, "Prefer": str, "progress": bool},
        replies=REPLIES,
        reply_headers=REPLY_HEADERS,
        events=EVENTS,
        errors=TURN_ERRORS,
    ),
]
