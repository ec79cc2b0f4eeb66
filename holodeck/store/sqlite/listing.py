"""The end of a query on `journals` that gives a page of a listing, with or without a search."""

import math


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
