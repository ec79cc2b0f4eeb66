"""The AG-UI route."""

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
from transports.http.agui.inputs import read_input
from transports.http.agui.threads import start_turn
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
    run = await read_input(exchange.request)
    try:
        turn, caught_up = await start_turn(exchange, run)
    except _REFUSED_BY_STATUS:
        raise
    except HoloDeckError as error:
        return EventStream(refusal(run, error))

    async def cancel_if_left(client_left: bool) -> None:
        if client_left:
            with suppress(HoloDeckError):
                await turn.cancel()

    return EventStream(run_events(run, turn, caught_up), cancel_if_left)


OPERATIONS = [
    Operation(
        "POST", "/awp", run_agent, body=RunAgentInput, events={}, errors=(400, 409, 413, 422, 429)
    )
]
