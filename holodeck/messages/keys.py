"""How a conversation, an upload or a schedule is named."""

import hashlib
from typing import Literal

from msgspec import Struct

from holodeck.messages.errors import InvalidRequestError

MAX_ID_LENGTH = 200

Kind = Literal[
    "session",
    "unsaved",
    "child",
    "unsaved_child",
    "upload",
    "schedule",
    "spend",
    "places",
    "memory",
    "notify",
    "receipt",
    "retention",
    "audit",
    "tally",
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


def outbox_key(agent: str, owner: str) -> Key:
    """The journal whose rows are an owner's undelivered notifications."""
    return Key(agent, owner, "outbox", "notify")


def child_key(parent: Key, *names: str) -> Key:
    """The same parent and names give the same child, so starting it twice is one start."""
    kind: Kind = "unsaved_child" if parent.is_unsaved else "child"
    return Key(parent.agent, parent.owner, f"{family_of(parent)}{_digest(parent.id, *names)}", kind)


def family_of(key: Key) -> str:
    """What a conversation shares with its children at every depth, and begins their ids."""
    return f"{key.id.partition('-')[0] if key.is_child else _digest(key.owner, key.id)}-"


def _digest(*names: str) -> str:
    return hashlib.blake2s("\n".join(names).encode(), digest_size=12).hexdigest()
