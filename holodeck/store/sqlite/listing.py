"""The end of a query on `journals` that gives a page of a listing, with or without a search."""

import math

from holodeck.store.protocol import Selection


def page(
    agent: str,
    owner: str,
    kind: str,
    limit: int,
    before: tuple[float, str] | None,
    status: str | None,
    since: float | None,
) -> tuple[str, list[object]]:
    """The conditions, order and limit of `Store.sessions`, and the values that they take."""
    statuses = [] if status is None else [status]
    clauses = f"""{"status = ? AND" if statuses else ""} agent = ? AND owner = ? AND kind = ?
        AND updated_at >= ? AND (updated_at, journals.id) < (?, ?)
        ORDER BY updated_at DESC, journals.id DESC LIMIT ?"""
    earliest = -math.inf if since is None else since
    return clauses, [*statuses, agent, owner, kind, earliest, *(before or (math.inf, "")), limit]


def of_all(agent: str, wanted: Selection, limit: int) -> tuple[str, list[object]]:
    """The condition and order of `Store.everyones`, and the values that they take."""
    is_by_cost = wanted.sort == "cost"
    rank = ["cost", "updated_at", "owner", "id"][not is_by_cost :]
    equal = {"agent = ?": agent, "owner = ?": wanted.owner, "status = ?": wanted.status}
    given = {c: v for c, v in (equal | {"updated_at >= ?": wanted.since}).items() if v is not None}
    conditions, values = [*given], list[object](given.values())
    if wanted.rating:
        conditions.append("up > 0" if wanted.rating == "up" else "down > 0")
    if wanted.before:
        conditions.append(f"({', '.join(rank)}) < ({', '.join('?' * len(rank))})")
        values += wanted.before[not is_by_cost :]
    order = f"ORDER BY {' DESC, '.join(rank)} DESC"
    page = f"""SELECT number FROM journals
        INDEXED BY {"sessions_by_cost" if is_by_cost else "sessions_by_recent"}
        WHERE kind = 'session' AND updated_at IS NOT NULL AND {" AND ".join(conditions)}
        {order} LIMIT ?"""  # noqa: S608
    return f"number IN ({page}) {order}", [*values, limit]
