"""The AG-UI routes."""

from contextlib import suppress

from ag_ui.core import RunAgentInput
from blacksheep import Response

from holodeck import (
    AlreadyDecidedError,
    BudgetExceededError,
    ForbiddenError,
    HoloDeckError,
    InvalidFileError,
    InvalidRequestError,
    RateLimitedError,
    TooLargeError,
)
from transports.http.agui.events import refusal, run_events
from transports.http.agui.inputs import read_run
from transports.http.agui.threads import restore, start_turn
from transports.http.operations import Exchange, Operation
from transports.http.streams import EventStream

_REFUSED_BY_STATUS = (
    InvalidFileError,
    InvalidRequestError,
    TooLargeError,
    ForbiddenError,
    AlreadyDecidedError,
    BudgetExceededError,
    RateLimitedError,
)


async def run_agent(exchange: Exchange) -> Response:
    """Run the agent for an AG-UI client.

    `threadId` is the session's id. The reply is a stream of AG-UI events, and disconnecting
    cancels the run. Bad input, an answer that is not the caller's to give and an owner's limit get
    a problem, and any other failure a `RUN_ERROR` event.
    """
    run = await read_run(exchange.request)
    try:
        turn = await start_turn(exchange, run)
    except _REFUSED_BY_STATUS:
        raise
    except HoloDeckError as error:
        return EventStream(refusal(run.input, error))

    async def cancel_if_left(client_left: bool) -> None:
        if client_left and turn:
            with suppress(HoloDeckError):
                await turn.cancel()

    return EventStream(run_events(run, turn, exchange.base_url), cancel_if_left)


async def connect(exchange: Exchange) -> Response:
    """Give an AG-UI client its stored thread.

    The events hold the messages and the state, and then a turn that still runs or waits. It runs
    nothing new, and disconnecting cancels nothing.
    """
    run = await read_run(exchange.request)
    return EventStream(run_events(run, await restore(exchange, run), exchange.base_url))


_HELLO = {"id": "m1", "role": "user", "content": "Hello"}
OPERATIONS = [
    Operation(
        "POST",
        path,
        handler,
        body=RunAgentInput,
        example={"threadId": "s1", "runId": "r1", "messages": messages},
        events={},
        errors=errors,
    )
    for path, handler, messages, errors in [
        ("/awp", run_agent, [_HELLO], (400, 409, 413, 422, 429)),
        ("/awp/connect", connect, [], (413, 422, 503)),
    ]
]
