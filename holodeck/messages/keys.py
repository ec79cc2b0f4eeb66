"""How a conversation, an upload or a schedule is named."""

from typing import Literal

from msgspec import Struct

from holodeck.messages.errors import InvalidRequestError

MAX_ID_LENGTH = 200

Kind = Literal[
    "session", "unsaved", "child", "unsaved_child", "upload", "schedule", "spend", "memory"
]
"""An unsaved session is kept in memory alone. A child is the session of an agent that another has
called, which only its parent addresses. An upload is a journal of one batch."""


class Key(Struct, frozen=True, cache_hash=True):
    agent: str
    owner: str
    id: str
    kind: Kind = "session"

    @property
    def is_unsaved(self) -> bool:
        return self.kind in ("unsaved", "unsaved_child")

    @property
    def is_child(self) -> bool:
        return self.kind in ("child", "unsaved_child")


def check_id(value: str, what: str) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and value.isprintable()):
        raise InvalidRequestError(f"{what} must be 1 to {MAX_ID_LENGTH} printable characters.")
    return value
