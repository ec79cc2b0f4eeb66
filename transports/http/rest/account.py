"""The REST routes about the caller: who they are, and what they have spent."""

from datetime import date
from typing import Literal

from blacksheep import Response
from msgspec import UNSET, Struct, UnsetType

from holodeck import UsageReport
from transports.http.operations import Exchange, Operation, json_response

ADMIN_ROLE = "admin"
Grouping = Literal["owner", "day", "model"]


class Me(Struct, omit_defaults=True):
    """With `may_inspect`, the caller may see what the model was sent."""

    owner: str
    roles: list[str]
    may_inspect: bool = False


class UsageQuery(Struct):
    by: Grouping = "day"
    since: date | UnsetType = UNSET
    until: date | UnsetType = UNSET


def may_inspect(exchange: Exchange) -> bool:
    return exchange.is_operator or ADMIN_ROLE in exchange.caller.roles


async def me(exchange: Exchange) -> Response:
    """Tell who the server takes the caller to be."""
    caller = exchange.caller
    return json_response(Me(caller.owner, [*caller.roles], may_inspect(exchange)))


async def usage(exchange: Exchange) -> Response:
    """Sum the caller's spend, or everyone's for the role `admin`.

    `since` and `until` are days of UTC, and both are included.
    """
    caller, query = exchange.caller, exchange.query(UsageQuery)
    owner = None if ADMIN_ROLE in caller.roles else caller.owner
    since, until = query.since or None, query.until or None
    report = await exchange.runtime.usage(owner=owner, by=query.by, since=since, until=until)
    return json_response(report)


OPERATIONS = [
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
