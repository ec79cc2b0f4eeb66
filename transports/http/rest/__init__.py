"""The REST API."""

from transports.http.rest import (
    account,
    background,
    chat,
    events,
    feedback,
    inbox,
    inspector,
    runs,
    sessions,
    takeover,
    webhook,
)
from transports.http.rest.chat import UPLOAD
from transports.http.rest.files import DOWNLOAD

__all__ = ["DOWNLOAD", "OPERATIONS", "UPLOAD"]

OPERATIONS = [
    *chat.OPERATIONS,
    *webhook.OPERATIONS,
    *sessions.OPERATIONS,
    *takeover.OPERATIONS,
    *runs.OPERATIONS,
    *feedback.OPERATIONS,
    *events.OPERATIONS,
    *background.OPERATIONS,
    *inbox.OPERATIONS,
    *inspector.OPERATIONS,
    *account.OPERATIONS,
]
