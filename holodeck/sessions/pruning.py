"""Deletes the conversations and uploads that nobody has used for a while."""

import asyncio

from holodeck.messages.commands import Delete
from holodeck.messages.errors import SessionBusyError
from holodeck.sessions.host import Host
from holodeck.store import Key, Store

_AT_ONCE = 64
"""Deletes that are under way together share a commit."""


async def prune(store: Store, host: Host, agent: str, owner: str | None, cutoff: float) -> int:
    """Counts the conversations. One that gets a message meanwhile is kept."""

    async def delete(key: Key) -> bool:
        if key.kind == "upload":
            await store.delete(key)
            return False
        try:
            await host.perform(Delete(key, unused_since=cutoff))
        except SessionBusyError:
            return False
        return True

    keys = [
        entry.key
        for entry in await store.entries(agent)
        if entry.updated_at < cutoff and owner in (None, entry.key.owner)
        if entry.key.kind in ("session", "upload")
    ]
    deleted = 0
    for start in range(0, len(keys), _AT_ONCE):
        deleted += sum(await asyncio.gather(*map(delete, keys[start : start + _AT_ONCE])))
    return deleted
