"""Sums the ledger."""

from datetime import date
from typing import Literal, get_args

from holodeck.messages.errors import InvalidRequestError
from holodeck.messages.views import Usage, UsageReport
from holodeck.spend.days import ALL_DAYS, days_of, read_day
from holodeck.store import Store

Grouping = Literal["owner", "day", "model"]
_PAGE = 500


async def report(
    store: Store,
    agent: str,
    owner: str | None,
    by: Grouping,
    since: date | None,
    until: date | None,
) -> UsageReport:
    """Both dates are included."""
    if by not in get_args(Grouping):
        raise InvalidRequestError(f"by must be one of {', '.join(get_args(Grouping))}.")
    groups: dict[str, Usage] = {}
    table, after = (
        ALL_DAYS if owner is None else days_of(owner),
        (since or date.min).isoformat()[:10],
    )
    last = (until or date.max).isoformat()[:10]
    while after[:10] <= last and (rows := await store.rows(agent, table, after=after, limit=_PAGE)):
        after = rows[-1][1].order
        for key in (key for key, _ in rows if key.id <= last):
            for model, usage in (await read_day(store, key))[1].models.items():
                name = {"owner": key.owner, "day": key.id, "model": model}[by]
                groups[name] = groups.get(name, Usage()) + usage
    return UsageReport(sum(groups.values(), Usage()), dict(sorted(groups.items())))
