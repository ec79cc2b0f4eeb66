"""How a journal is named and listed in the store's statements."""

import math
import secrets
from typing import Any

from holodeck.messages.feedback import Totals
from holodeck.store.protocol import Entry, Key, Selection

KEYED = "(agent, owner, kind, id) = ($1, $2, $3, $4)"
ENTRY = "agent, owner, id, kind, title, created_at, updated_at, status, cost, up, down"


def columns(key: Key) -> tuple[str, str, str, str]:
    return key.agent, key.owner, key.kind, key.id


def as_entries(rows: list[Any]) -> list[Entry]:
    return [
        Entry(Key(*row[:4]), row[4].decode(), row[5], row[6], row[7], Totals(*row[8:11]))
        for row in rows
    ]


def position(before: tuple[float, str] | None) -> tuple[float, str]:
    """A made-up cursor may hold a NUL, which PostgreSQL refuses. No id sorts between the two."""
    return (before[0], before[1].replace("\0", "\x01")) if before else (math.inf, "")


def of_all(agent: str, wanted: Selection, limit: int) -> tuple[str, list[object]]:
    """The condition and order of `Store.everyones`, and the values that they take."""
    is_by_cost = wanted.sort == "cost"
    rank = ["cost", "updated_at", "owner", "id"][not is_by_cost :]
    values: list[object] = []

    def place(value: object) -> str:
        values.append(value.replace("\0", "\x01") if isinstance(value, str) else value)
        return f"${len(values)}"

    given = {"agent =": agent, "owner =": wanted.owner, "status =": wanted.status}
    tests = (given | {"updated_at >=": wanted.since}).items()
    conditions = [f"{test} {place(value)}" for test, value in tests if value is not None]
    if wanted.rating:
        conditions.append("up > 0" if wanted.rating == "up" else "down > 0")
    if wanted.before:
        places = ", ".join(map(place, wanted.before[not is_by_cost :]))
        conditions.append(f"({', '.join(rank)}) < ({places})")
    order = f"ORDER BY {' DESC, '.join(rank)} DESC"
    page = f"""SELECT number FROM holodeck.journals WHERE kind = 'session'
        AND updated_at IS NOT NULL AND {" AND ".join(conditions)} {order} LIMIT {place(limit)}"""
    return f"number = ANY(ARRAY({page})) {order}", values


def earliest(since: float | None) -> float:
    return -math.inf if since is None else since


def nonce() -> int:
    """Marks a write, so that its repeat can tell that the first has been stored. Never zero."""
    return secrets.randbits(63) | 1
