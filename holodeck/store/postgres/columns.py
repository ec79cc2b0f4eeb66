"""How a journal is named and listed in the store's statements."""

import math
import secrets
from typing import Any

from holodeck.store.protocol import Entry, Key

KEYED = "(agent, owner, kind, id) = ($1, $2, $3, $4)"
ENTRY = "agent, owner, id, kind, title, created_at, updated_at, status"


def columns(key: Key) -> tuple[str, str, str, str]:
    return key.agent, key.owner, key.kind, key.id


def as_entries(rows: list[Any]) -> list[Entry]:
    return [Entry(Key(*row[:4]), row[4].decode(), *row[5:8]) for row in rows]


def position(before: tuple[float, str] | None) -> tuple[float, str]:
    """A made-up cursor may hold a NUL, which PostgreSQL refuses. No id sorts between the two."""
    return (before[0], before[1].replace("\0", "\x01")) if before else (math.inf, "")


def earliest(since: float | None) -> float:
    return -math.inf if since is None else since


def nonce() -> int:
    """Marks a write, so that its repeat can tell that the first has been stored. Never zero."""
    return secrets.randbits(63) | 1
