"""The REST API."""

from transports.http.rest import account, approvals, background, chat, memory, requests, sessions
from transports.http.rest.chat import UPLOAD

__all__ = ["OPERATIONS", "UPLOAD"]

OPERATIONS = [
    *chat.OPERATIONS,
    *sessions.OPERATIONS,
    *background.OPERATIONS,
    *approvals.OPERATIONS,
    *requests.OPERATIONS,
    *memory.OPERATIONS,
    *account.OPERATIONS,
]
