"""The REST routes of what the agent remembers of the caller."""

from blacksheep import Response
from msgspec import Struct

from holodeck import NotFoundError
from holodeck.hosting import check_id
from transports.http.operations import Exchange, Operation, json_response
from transports.http.rest.values import Timestamp, moment


class Fact(Struct):
    id: str
    text: str
    created_at: Timestamp


class Memory(Struct):
    facts: list[Fact]


async def read_memory(exchange: Exchange) -> Response:
    """Read what the agent remembers of the caller, the oldest fact first."""
    facts = await exchange.runtime.memory(owner=exchange.caller.owner)
    return json_response(Memory([Fact(f.id, f.text, moment(f.created_at)) for f in facts]))


async def delete_memory(exchange: Exchange) -> Response:
    """Delete all that the agent remembers of the caller."""
    # The router takes `/memory/` for `/memory`, but an empty id must not delete everything.
    if exchange.request.path.endswith("/"):
        raise NotFoundError("The path names no fact. To delete them all, leave out its last slash.")
    await exchange.runtime.forget(owner=exchange.caller.owner)
    return Response(204)


async def delete_fact(exchange: Exchange) -> Response:
    """Delete one fact, known or not."""
    fact_id = check_id(exchange.path("fact_id"), "A fact's id")
    await exchange.runtime.forget(fact_id, owner=exchange.caller.owner)
    return Response(204)


OPERATIONS = [
    Operation("GET", "/memory", read_memory, replies={200: Memory}, errors=(503,)),
    Operation("DELETE", "/memory", delete_memory, replies={204: None}, errors=(404, 503)),
    Operation("DELETE", "/memory/{fact_id}", delete_fact, replies={204: None}, errors=(422, 503)),
]
