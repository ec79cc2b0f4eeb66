"""The route that reads the audit log."""

from blacksheep import Response
from msgspec import Struct

from transports.http.operations import Exchange, json_response
from transports.http.operator.audited import audited
from transports.http.rest.values import PAGING, Paging, Timestamp, moment


class AuditEntry(Struct):
    """`owner` and `session_id` name the conversation, if the action concerned one."""

    at: Timestamp
    operator: str
    action: str
    owner: str | None
    session_id: str | None


class AuditLog(Struct):
    """`next` is what to pass as `after` for the following page."""

    entries: list[AuditEntry]
    next: str | None


async def read_audit_log(exchange: Exchange) -> Response:
    """List what operators have looked at and done, the latest first."""
    query = exchange.query(Paging)
    page = await exchange.runtime.console.audit.page(query.limit, query.after)
    entries = [
        AuditEntry(moment(e.at), e.operator, e.action, e.owner, e.session_id) for e in page.entries
    ]
    return json_response(AuditLog(entries, page.next))


OPERATIONS = [
    audited(
        "GET",
        "/operator/audit",
        "audit",
        read_audit_log,
        parameters=PAGING,
        replies={200: AuditLog},
    )
]
