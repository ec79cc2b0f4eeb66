"""Turns every error into a problem response (RFC 7807), with the status that its code has."""

import logging
from http import HTTPStatus

import msgspec
from blacksheep import Content, Response
from msgspec import Struct

from holodeck import CapacityError, HoloDeckError, Runtime
from holodeck.hosting import storable

PROBLEM_TYPE = "application/problem+json"
STATUSES = {
    "invalid_file": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "session_busy": 409,
    "too_large": 413,
    "invalid_request": 422,
    "mailbox_full": 429,
    "backend_error": 502,
    "capacity_exceeded": 503,
    "not_ready": 503,
    "store_unavailable": 503,
    "backend_timeout": 504,
}

logger = logging.getLogger(__name__)


class UnauthorizedError(HoloDeckError):
    code = "unauthorized"


class ForbiddenError(HoloDeckError):
    code = "forbidden"


class MethodNotAllowedError(HoloDeckError):
    code = "method_not_allowed"

    def __init__(self, methods: list[str]) -> None:
        self.allowed = ", ".join(methods)
        super().__init__(f"This route takes {self.allowed}.")


class Problem(Struct, omit_defaults=True):
    """An error. `error` is its stable code, and `message` repeats `detail`."""

    type: str
    title: str
    status: int
    detail: str
    error: str
    message: str
    retriable: bool
    active_sessions: int | None = None
    max_sessions: int | None = None


def presentable(error: Exception) -> HoloDeckError:
    """The error as a client may see it. The text of an unexpected one goes to the log alone."""
    if isinstance(error, HoloDeckError):
        return error
    logger.error("A request failed unexpectedly.", exc_info=error)
    return HoloDeckError("The server failed unexpectedly. Its log has the cause.")


def status_of(error: HoloDeckError) -> int:
    return STATUSES.get(error.code, 500)


def problem(error: HoloDeckError) -> Problem:
    status, message = status_of(error), storable(str(error))
    title = HTTPStatus(status).phrase
    return Problem("about:blank", title, status, message, error.code, message, error.retriable)


def problem_response(error: HoloDeckError, runtime: Runtime) -> Response:
    body = problem(error)
    if isinstance(error, CapacityError):
        stats = runtime.stats()
        body.active_sessions, body.max_sessions = stats.busy + stats.idle, stats.max_sessions
    content = Content(PROBLEM_TYPE.encode(), msgspec.json.encode(body))
    return Response(body.status, headers_of(error), content)


def headers_of(error: HoloDeckError) -> list[tuple[bytes, bytes]]:
    if isinstance(error, UnauthorizedError):
        return [(b"www-authenticate", b"Bearer")]
    if isinstance(error, MethodNotAllowedError):
        return [(b"allow", error.allowed.encode())]
    return [(b"retry-after", b"5")] if status_of(error) in (429, 503) else []
