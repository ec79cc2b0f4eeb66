"""Sums the ledger."""

import logging
from datetime import date
from typing import Literal, get_args

from holodeck.messages.errors import InvalidRequestError
from holodeck.messages.views import Usage, UsageReport
from holodeck.spend.days import read_day, stored_days
from holodeck.store import Store

Grouping = Literal["owner", "day", "model"]

log = logging.getLogger(__name__)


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
    first, last = (since or date.min).isoformat()[:10], (until or date.max).isoformat()[:10]
    async for page in stored_days(store, agent, owner, first, last):
        for key, _ in page:
            _, day = await read_day(store, key)
            if day.damaged:
                log.warning(
                    "The spend record of %r for %s is damaged, so these sums lack some of it.",
                    *(key.owner, key.id),
                )
            for model, usage in day.models.items():
                name = {"owner": key.owner, "day": key.id, "model": model}[by]
                groups[name] = groups.get(name, Usage()) + usage
    return UsageReport(sum(groups.values(), Usage()), dict(sorted(groups.items())))
