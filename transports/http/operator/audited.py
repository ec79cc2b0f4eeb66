"""Declares a route that only operators may call, and that the audit log records."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from blacksheep import Response

from holodeck import ForbiddenError, NotFoundError, Session
from holodeck.hosting import check_id
from transports.failures import caller_sees_causes
from transports.http.operations import Exchange, Operation

CONVERSATION = "/operator/sessions/{owner}/{session_id}"

Handler = Callable[[Exchange], Awaitable[Response]]


def audited(method: str, path: str, action: str, handler: Handler, **described: Any) -> Operation:
    """An act is recorded before it is tried, and a look before it is answered.

    So nothing is done or shown unless its entry is stored. A look that `If-None-Match` proves to
    show nothing new is a 304 with no entry, which lets a page poll without flooding the log.
    """

    @wraps(handler)
    async def handle(exchange: Exchange) -> Response:
        if not exchange.is_operator:
            raise ForbiddenError("This needs one of the roles in the agent file's `operators`.")
        caller_sees_causes.set(True)
        names = _names(exchange) if path.startswith(CONVERSATION) else ()
        audit = exchange.runtime.console.audit
        if method != "GET":
            await audit.add(exchange.caller.owner, action, *names)
            return await handler(exchange)
        response = await handler(exchange)
        body = (response.content and response.content.body) or b""
        tag = f'"{hashlib.blake2s(body, digest_size=16).hexdigest()}"'
        if tag in (exchange.header(b"if-none-match") or ""):
            response = Response(304)
        else:
            await audit.add(exchange.caller.owner, action, *names)
        response.add_header(b"etag", tag.encode())
        return response

    errors = tuple(sorted({403, 422, 503, *described.pop("errors", ())}))
    return Operation(method, path, handle, errors=errors, **described)


def on_conversation(
    method: str,
    path: str,
    action: str,
    handler: Callable[[Exchange, Session], Awaitable[Response]],
    **described: Any,
) -> Operation:
    """A route under a conversation's address. The handler is given that, and it exists.

    The operator's own roles and token stay out of it: a run keeps those that it was asked with.
    """

    @wraps(handler)
    async def handle(exchange: Exchange) -> Response:
        owner, session_id = _names(exchange)
        session = exchange.runtime.session(session_id, owner=owner)
        if not await session.transcript(file_contents=False, limit=1):
            raise NotFoundError(f"{owner!r} has no session with the id {session_id!r}.")
        return await handler(exchange, session)

    errors = (404, *described.pop("errors", ()))
    return audited(method, CONVERSATION + path, action, handle, errors=errors, **described)


def _names(exchange: Exchange) -> tuple[str, str]:
    owner, session_id = exchange.path("owner"), exchange.path("session_id")
    return check_id(owner, "An owner"), check_id(session_id, "A session id")
