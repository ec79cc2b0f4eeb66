"""Pages through stored conversations with a cursor that stays right while others are written."""

import math
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Awaitable, Callable
from typing import get_args

import msgspec

from holodeck.messages.errors import InvalidRequestError
from holodeck.messages.values import Status
from holodeck.messages.views import SessionInfo, SessionPage
from holodeck.store import Entry

MAX_PAGE = 1000
NO_RUN = "none"
"""The stored status of a conversation that has been cleared."""
_STATUSES: dict[str, Status] = {status: status for status in get_args(Status)}

Read = Callable[[int, tuple[float, str] | None], Awaitable[list[Entry]]]
"""Gives so many entries from below a position, as `Store.sessions` does."""


async def page(read: Read, limit: int, after: str | None) -> SessionPage:
    if not 1 <= limit <= MAX_PAGE:
        raise InvalidRequestError(f"limit must be from 1 to {MAX_PAGE}.")
    entries = await read(limit + 1, _position(after) if after else None)
    sessions = [
        SessionInfo(e.key.id, e.title, e.created_at, e.updated_at, _STATUSES.get(e.status))
        for e in entries[:limit]
    ]
    return SessionPage(sessions, _cursor(sessions[-1]) if len(entries) > limit else None)


def check_filters(status: str | None, since: float | None) -> None:
    if status is not None and status not in _STATUSES:
        raise InvalidRequestError(f"status must be one of {', '.join(_STATUSES)}.")
    if since is not None and not (isinstance(since, int | float) and math.isfinite(since)):
        raise InvalidRequestError("since must be a time in seconds, as `time.time()` gives.")


def _cursor(last: SessionInfo) -> str:
    return urlsafe_b64encode(msgspec.json.encode((last.updated_at, last.id))).decode().rstrip("=")


def _position(cursor: str) -> tuple[float, str]:
    try:
        return msgspec.json.decode(urlsafe_b64decode(f"{cursor}=="), type=tuple[float, str])
    except ValueError:
        raise InvalidRequestError("after must be the `next` of an earlier page.") from None
