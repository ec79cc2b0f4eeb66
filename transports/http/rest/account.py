"""The REST routes about the caller: who they are, what they have spent, and their memory."""

from datetime import date
from typing import Literal

from blacksheep import Response
from msgspec import UNSET, Struct, UnsetType

from holodeck import ForbiddenError, NotFoundError, UsageReport
from holodeck.hosting import ALL_PARTS, Part, check_id, is_visitor
from transports.http.operations import ADMIN_ROLE, Exchange, Operation, json_response
from transports.http.rest.values import Timestamp, moment

Grouping = Literal["owner", "day", "model"]


class Me(Struct, omit_defaults=True):
    """With `may_inspect`, the caller may see what the model was sent.

    `show` names what they get beside a reply's text. Without it, they get everything.
    """

    owner: str
    roles: list[str]
    may_inspect: bool = False
    may_see_stats: bool = False
    is_operator: bool = False
    is_visitor: bool = False
    show: tuple[Part, ...] = ALL_PARTS


class UsageQuery(Struct):
    by: Grouping = "day"
    since: date | UnsetType = UNSET
    until: date | UnsetType = UNSET


class Fact(Struct):
    id: str
    text: str
    created_at: Timestamp


class Memory(Struct):
    facts: list[Fact]


async def me(exchange: Exchange) -> Response:
    """Tell who the server takes the caller to be."""
    caller = exchange.caller
    body = Me(
        caller.owner,
        [*caller.roles],
        may_inspect=exchange.may_inspect,
        may_see_stats=exchange.may_see_stats,
        is_operator=exchange.is_operator,
        is_visitor=is_visitor(caller.owner),
        show=exchange.shown,
    )
    return json_response(body)


async def usage(exchange: Exchange) -> Response:
    """Sum the caller's spend, or everyone's for the role `admin`.

    `since` and `until` are days of UTC, and both are included.
    """
    caller, query = exchange.caller, exchange.query(UsageQuery)
    if not ("cost" in exchange.shown or ADMIN_ROLE in caller.roles):
        raise ForbiddenError("This agent does not show what it costs.")
    owner = None if ADMIN_ROLE in caller.roles else caller.owner
    since, until = query.since or None, query.until or None
    report = await exchange.runtime.usage(owner=owner, by=query.by, since=since, until=until)
    return json_response(report)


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
    Operation("GET", "/me", me, replies={200: Me}),
    Operation(
        "GET",
        "/usage",
        usage,
        parameters={"by": Grouping, "since": date, "until": date},
        replies={200: UsageReport},
        errors=(422, 503),
    ),
]
