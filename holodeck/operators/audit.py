"""Who has looked at or acted on whose conversation. An entry names things, and quotes nobody."""

import asyncio
import re
import time
from contextlib import suppress
from secrets import token_hex

import msgspec
from msgspec import Struct

from holodeck.messages.errors import InvalidRequestError
from holodeck.storage.rows import sortable
from holodeck.store import Batch, ConflictError, Key, Row, Store, listing

_TABLE = "audit"
_END_OF_TIME = 1e10
"""Rows are read in rising order, so an entry's order is how long before this it was made."""
_ORDER = re.compile(r"[\d.]{19}-[\da-f]{8}")


class AuditEntry(Struct, frozen=True):
    at: float
    operator: str
    action: str
    owner: str | None = None
    session_id: str | None = None


class AuditPage(Struct, frozen=True):
    entries: list[AuditEntry]
    next: str | None
    """What to pass as `after` for the following page."""


class AuditLog:
    """The entries are rows of a journal of their own, so deleting a conversation hides nothing."""

    def __init__(self, agent: str, store: Store) -> None:
        self._key, self._store = Key(agent, "operators", "log", "audit"), store
        self._writing = asyncio.Lock()

    async def add(
        self, operator: str, action: str, owner: str | None = None, session_id: str | None = None
    ) -> None:
        entry = AuditEntry(time.time(), operator, action, owner, session_id)
        order = f"{sortable(_END_OF_TIME - entry.at)}-{token_hex(4)}"
        row = Row(_TABLE, order, msgspec.json.encode(entry))
        batch = Batch(b"", "", entry.at, add_rows=[row], replaces=True)
        async with self._writing:
            while True:
                with suppress(ConflictError):  # Another node has just added an entry.
                    await self._store.append(self._key, await self._store.seq(self._key), batch)
                    return

    async def page(self, limit: int = 50, after: str | None = None) -> AuditPage:
        """The latest entry first."""
        listing.check_limit(limit)
        if after and not _ORDER.fullmatch(after):
            raise InvalidRequestError(listing.BAD_CURSOR)
        found = await self._store.rows(self._key.agent, _TABLE, after=after or "", limit=limit + 1)
        entries = [msgspec.json.decode(row.value, type=AuditEntry) for _, row in found[:limit]]
        return AuditPage(entries, found[limit - 1][1].order if len(found) > limit else None)
