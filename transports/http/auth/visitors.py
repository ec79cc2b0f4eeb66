"""The route at which an anonymous browser gets its identity, and those that it may then call."""

import ipaddress
from datetime import UTC, datetime

from blacksheep import Request, Response
from msgspec import Struct

from holodeck import NotFoundError
from transports.http.auth.identity import Identity, bearer
from transports.http.operations import AGENT_PREFIX, Exchange, Operation, json_response

_SESSION = "/sessions/{session_id}"
ROUTES = {
    "GET /me",
    "GET /agents",
    "POST /chat",
    "POST /chat/stream",
    "POST /chat/multipart",
    "POST /chat/stream/multipart",
    "GET /files/{file_id}",
    "GET /sessions",
    f"GET {_SESSION}",
    f"PATCH {_SESSION}",
    f"DELETE {_SESSION}",
    f"GET {_SESSION}/stream",
    f"GET {_SESSION}/takeover",
    f"POST {_SESSION}/cancel",
    f"POST {_SESSION}/resume",
    f"GET {_SESSION}/runs/{{run_id}}",
    f"GET {_SESSION}/turns/{{message_id}}",
    f"PUT {_SESSION}/turns/{{message_id}}/feedback",
    f"DELETE {_SESSION}/turns/{{message_id}}/feedback",
    f"POST {_SESSION}/approvals/{{tool_call_id}}",
    f"DELETE {_SESSION}/approvals/{{tool_call_id}}",
}
"""What the widget needs. A route that is added to the server is closed to visitors."""


class Visitor(Struct):
    """Send `token` as `Authorization: Bearer TOKEN`."""

    token: str
    owner: str
    expires_at: datetime


def may_call(operation: Operation) -> bool:
    return f"{operation.method} {operation.path.removeprefix(AGENT_PREFIX)}" in ROUTES


def operation(identity: Identity) -> Operation:
    async def admit_visitor(exchange: Exchange) -> Response:
        """Give an anonymous browser an identity of its own, if the agent has `web.visitors`.

        A request with a visitor's token renews that identity.
        """
        agent, request = exchange.runtime.agent, exchange.request
        if not agent.web.visitors:
            raise NotFoundError("This agent takes no visitors. Sign in.")
        given = await identity.visitors[agent.name].admit(_address(request), bearer(request))
        expiry = datetime.fromtimestamp(given.expires_at, UTC)
        return json_response(Visitor(given.token, given.owner, expiry))

    return Operation(
        "POST",
        "/visitors",
        admit_visitor,
        replies={200: Visitor},
        errors=(404, 429, 503),
        needs_key=False,
    )


def _address(request: Request) -> str:
    """The client's, or for IPv6 its network's, since one customer has all of a /64."""
    address = _parsed((request.scope.get("client") or ("",))[0])
    if not address or address.is_private:
        # A proxy of the operator's adds the last entry. The client may have written the others.
        relayed = b",".join(request.get_headers(b"x-forwarded-for")).decode("latin-1")
        address = _parsed(relayed.rpartition(",")[2].strip()) or address
    if isinstance(address, ipaddress.IPv6Address):
        return str(ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address)


def _parsed(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text.removeprefix("::ffff:"))
    except ValueError:
        return None
