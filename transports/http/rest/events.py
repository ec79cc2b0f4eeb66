"""The REST routes by which a waiting workflow hears from outside."""

from typing import Any

from blacksheep import Response

from holodeck import Session
from transports.http.bodies import read_json
from transports.http.operations import Exchange, Operation


async def send_event(exchange: Exchange) -> Response:
    """Send an event to the conversation's workflow.

    The body, which is any JSON, is what `flow.wait_for` gives. The open run keeps an event that
    comes early. With no open run, this gives 409. An event that names its `senders` gives 403 to
    all others. A repeated `Idempotency-Key` sends nothing.
    """
    return await send_to(exchange, exchange.session(exchange.path("session_id")))


async def send_to(exchange: Exchange, session: Session) -> Response:
    data = await _data(exchange)
    await session.send_event(exchange.path("event"), data, request_id=_key(exchange))
    return Response(202)


async def send_event_to_address(exchange: Exchange) -> Response:
    """Send an event to the address that a workflow has given out.

    The caller needs a role among the event's `senders`, or to be the owner if it names none.
    """
    address, data = exchange.path("address"), await _data(exchange)
    await exchange.runtime.send_event(address, exchange.caller, data, request_id=_key(exchange))
    return Response(202)


async def _data(exchange: Exchange) -> object:
    has_body = exchange.header(b"transfer-encoding") or exchange.header(b"content-length")
    return await read_json(exchange.request, object) if has_body not in (None, "0") else None


def _key(exchange: Exchange) -> str | None:
    return exchange.header(b"idempotency-key")


OPERATIONS = [
    Operation(
        "POST",
        path,
        handler,
        body=Any,
        example={"reference": "A-17"},
        parameters={"Idempotency-Key": str},
        replies={202: None},
        errors=(404, 409, 413, 422, 429, 503),
    )
    for path, handler in [
        ("/sessions/{session_id}/events/{event}", send_event),
        ("/events/{address}", send_event_to_address),
    ]
]
