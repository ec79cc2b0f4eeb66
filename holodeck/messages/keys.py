"""How a conversation, an upload or a schedule is named."""

from typing import Literal

from msgspec import Struct

from holodeck.messages.errors import InvalidRequestError

MAX_ID_LENGTH = 200


class Key(Struct, frozen=True, cache_hash=True):
    agent: str
    owner: str
    id: str
    kind: Literal["session", "upload", "unsaved", "schedule", "spend"] = "session"
    """An upload is a journal of one batch. An unsaved session is kept in memory alone."""


def check_id(value: str, what: str) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and value.isprintable()):
        raise InvalidRequestError(f"{what} must be 1 to {MAX_ID_LENGTH} printable characters.")
    return value
