"""Finds out the status of sessions that were imported, or stored before listings had one."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from holodeck.messages.errors import StoreError
from holodeck.messages.feedback import NO_TOTALS, Totals
from holodeck.store.protocol import Key, Store

_AT_ONCE = 32
"""Sessions that are filled in together share a commit."""

log = logging.getLogger(__name__)


async def fill_in(
    store: Store,
    agent: str,
    owner: str | None,
    status_of: Callable[[Key], Awaitable[tuple[int, str, Totals]]],
) -> None:
    """Store a status for each session that lacks one, of one owner or of all.

    `status_of` reads a session, and gives its seq, with its status and totals at that seq. Each is
    asked for once, so one that is imported further meanwhile is left for the next call.
    """

    async def fill(key: Key) -> None:
        try:
            seq, status, totals = await status_of(key)
        except StoreError as error:
            if error.retriable:
                raise
            log.warning("The conversation %r is listed without a status: %s", key.id, error)
            seq, status, totals = await store.seq(key), "none", NO_TOTALS
        await store.fill_status(key, seq, status, totals)

    async for keys in store.without_status(agent, owner, _AT_ONCE):
        # All are waited for, so that a failure leaves nothing running.
        for failure in await asyncio.gather(*map(fill, keys), return_exceptions=True):
            if failure:
                raise failure
