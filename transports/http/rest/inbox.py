"""The REST routes of an approver's inbox, which show nothing else of anybody's conversation."""

from contextlib import suppress
from typing import Any, Literal

from blacksheep import Response
from msgspec import Struct

from holodeck import NotFoundError, Runtime, ToolCall
from transports.http.bodies import read_json
from transports.http.operations import Exchange, Operation, json_response
from transports.http.rest.replies import CallStatus
from transports.http.rest.values import PAGING, Paging, Timestamp, Verdict, moment


class ApprovalRequest(Struct, omit_defaults=True):
    """A tool call that waits. `owner` is who asked. In a team, `agent` made the call.

    With `is_repeat`, the same call has already run in its conversation. In the list of several
    agents, `agent_name` is the one whose conversation that is.
    """

    id: str
    owner: str
    session_id: str
    name: str
    arguments: dict[str, Any]
    created_at: Timestamp
    expires_at: Timestamp | None
    agent: str | None = None
    is_repeat: bool = False
    agent_name: str | None = None


class ApprovalList(Struct):
    """`next` is what to pass as `after` for the following page."""

    approvals: list[ApprovalRequest]
    next: str | None


class Decided(Struct):
    id: str
    outcome: Literal["approved", "denied"]


class ApprovalState(Struct):
    """`outcome` is null while the request is open. `status` is that of its call."""

    id: str
    outcome: Literal["approved", "denied", "expired", "withdrawn"] | None
    by: str | None
    status: CallStatus
    outcome_unknown: bool


async def list_approvals(exchange: Exchange) -> Response:
    """List the requests for approval that the caller may answer, the oldest first.

    Unless the path names an agent, they are those of all the server's agents.
    """
    paging, agents = exchange.query(Paging), exchange.addressed
    found, has_more = [], False
    for name, runtime in agents.items():
        page = await runtime.approvals(
            exchange.caller, limit=paging.limit, after=paging.after or None
        )
        found += [(at, name, each) for at, each in zip(page.positions, page.approvals, strict=True)]
        has_more |= page.next is not None
    oldest = sorted(found, key=lambda entry: entry[0])[: paging.limit]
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
            each.is_repeat,
            name if len(agents) > 1 else None,
        )
        for _, name, each in oldest
    ]
    has_more |= len(found) > len(oldest)
    return json_response(ApprovalList(listed, oldest[-1][0] if has_more else None))


async def show_approval(exchange: Exchange) -> Response:
    """Tell what became of a request that the caller may answer, or could have, and of its call."""
    _, call = await _find(exchange)
    outcome, by = (call.decision.outcome, call.decision.by) if call.decision else (None, None)
    state = call.status, call.outcome_unknown
    return json_response(ApprovalState(exchange.path("approval_id"), outcome, by, *state))


async def decide(exchange: Exchange) -> Response:
    """Approve or deny a request.

    The turn goes on as the requester's, who alone sees it. The same answer may be repeated. A
    request that went the other way, was withdrawn or has expired gives 409.
    """
    request_id, verdict = exchange.path("approval_id"), await read_json(exchange.request, Verdict)
    runtime = exchange.runtime
    if len(exchange.addressed) > 1:
        with suppress(NotFoundError):  # It may be older than a summary, which `decide` reads past.
            runtime, _ = await _find(exchange)
    await runtime.decide(request_id, exchange.caller, verdict.approve, verdict.reason or "")
    return json_response(Decided(request_id, "approved" if verdict.approve else "denied"))


async def _find(exchange: Exchange) -> tuple[Runtime, ToolCall]:
    """A request's id does not say which agent has it."""
    for runtime in exchange.addressed.values():
        with suppress(NotFoundError):
            return runtime, await runtime.approval(exchange.path("approval_id"), exchange.caller)
    raise NotFoundError("No such request for approval.")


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
        "GET",
        "/approvals/{approval_id}",
        show_approval,
        replies={200: ApprovalState},
        errors=(404, 503),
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
