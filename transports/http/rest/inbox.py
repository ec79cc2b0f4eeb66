"""The REST routes of an approver's inbox, which show nothing else of anybody's conversation."""

from typing import Any, Literal

from blacksheep import Response
from msgspec import Struct

from transports.http.bodies import read_json
from transports.http.operations import Exchange, Operation, json_response
from transports.http.rest.values import PAGING, Paging, Timestamp, Verdict, moment


class ApprovalRequest(Struct, omit_defaults=True):
    """A tool call that waits. `owner` is who asked. In a team, `agent` made the call."""

    id: str
    owner: str
    session_id: str
    name: str
    arguments: dict[str, Any]
    created_at: Timestamp
    expires_at: Timestamp | None
    agent: str | None = None


class ApprovalList(Struct):
    """`next` is what to pass as `after` for the following page."""

    approvals: list[ApprovalRequest]
    next: str | None


class Decided(Struct):
    id: str
    outcome: Literal["approved", "denied"]


async def list_approvals(exchange: Exchange) -> Response:
    """List the requests for approval that the caller may answer, the oldest first."""
    paging = exchange.query(Paging)
    page = await exchange.runtime.approvals(
        exchange.caller, limit=paging.limit, after=paging.after or None
    )
    listed = [
        ApprovalRequest(
            each.id,
            each.owner,
            each.session_id,
            each.name,
            each.arguments,
            moment(each.created_at),
            moment(each.expires_at) if each.expires_at else None,
            each.agent,
        )
        for each in page.approvals
    ]
    return json_response(ApprovalList(listed, page.next))


async def decide(exchange: Exchange) -> Response:
    """Approve or deny a request.

    The turn goes on as the requester's, who alone sees it. The same answer may be repeated. A
    request that went the other way, was withdrawn or has expired gives 409.
    """
    request_id, verdict = exchange.path("approval_id"), await read_json(exchange.request, Verdict)
    await exchange.runtime.decide(
        request_id, exchange.caller, verdict.approve, verdict.reason or ""
    )
    return json_response(Decided(request_id, "approved" if verdict.approve else "denied"))


OPERATIONS = [
    Operation(
        "GET",
        "/approvals",
        list_approvals,
        parameters=PAGING,
        replies={200: ApprovalList},
        errors=(422, 503),
    ),
    Operation(
        "POST",
        "/approvals/{approval_id}",
        decide,
        body=Verdict,
        replies={200: Decided},
        errors=(404, 409, 413, 422, 429, 503),
    ),
]
