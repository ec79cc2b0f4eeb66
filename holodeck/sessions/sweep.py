"""Finds the open turns that nobody is running, and has them resumed.

Only sessions with open, resumable turns have a row, so its cost does not grow with the store.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable

from holodeck.messages.commands import Host, Recover
from holodeck.messages.errors import CapacityError, HoloDeckError
from holodeck.sessions.rows import OPEN_WORK
from holodeck.store import Key, Row, Store

INTERVAL = 1.0
_PAGE = 64

log = logging.getLogger(__name__)


class Sweep:
    """Looks after this process's `stranded` sessions, and while `of_others` after dead ones'."""

    def __init__(
        self,
        store: Store,
        agent: str,
        host: Host,
        stranded: set[Key],
        of_others: Callable[[], bool],
    ) -> None:
        self._store = store
        self._agent = agent
        self._host = host
        self._stranded = stranded
        self._of_others = of_others
        self._unreadable: set[Key] = set()

    async def run(self) -> None:
        while True:
            try:
                await self._sweep()
            except HoloDeckError as error:  # The store is away, or every slot is taken.
                log.debug("Recovery waits: %s", error)
            except Exception:
                log.exception("Recovery failed, and will be tried again.")
            await asyncio.sleep(INTERVAL)

    async def _sweep(self) -> None:
        for key in list(self._stranded):
            self._stranded.discard(key)
            try:
                await self._recover(key)
            except HoloDeckError:
                self._stranded.add(key)
        if self._of_others():
            async for page in self._rows_of_the_dead():
                outcomes = await asyncio.gather(
                    *(self._recover(key, row) for key, row in page), return_exceptions=True
                )
                for outcome in outcomes:
                    # One session's trouble holds up no other, but without a slot none can go on.
                    if outcome and (
                        isinstance(outcome, CapacityError) or not isinstance(outcome, HoloDeckError)
                    ):
                        raise outcome

    async def _rows_of_the_dead(self) -> AsyncIterator[list[tuple[Key, Row]]]:
        """A live process's rows are passed over in one step, however many it has."""
        presence, after = self._store.presence, ""
        while first := await self._store.rows(self._agent, OPEN_WORK, after=after, limit=1):
            holder = _holder(first[0][1])
            if holder == presence.me or await presence.is_alive(holder):
                after = f"{holder}0"  # The character after "/".
                continue
            rows = await self._store.rows(self._agent, OPEN_WORK, after=after, limit=_PAGE)
            page = [(key, row) for key, row in rows if _holder(row) == holder]
            after = page[-1][1].order if page else first[0][1].order
            yield page

    async def _recover(self, key: Key, row: Row | None = None) -> None:
        if key in self._unreadable:
            return
        try:
            await self._host.perform(Recover(key))
        except HoloDeckError as error:
            if error.retriable:
                raise
            self._unreadable.add(key)
            log.error("The open turns of session %r cannot be recovered: %s", key.id, error)
            return
        # A store that cannot write a row with its batch may have left this one behind. But a node
        # that was only frozen may be back, and still hold the turns.
        store = self._store
        if (
            row
            and await store.has_row(key, row)
            and not await store.presence.is_alive(_holder(row))
        ):
            await store.remove_row(key, row)


def _holder(row: Row) -> str:
    return row.order.rpartition("/")[0]
