"""Deletes many journals at once: those that nobody has used for a while, or all of one owner's."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

from holodeck.memory import named_users
from holodeck.messages.commands import Delete, Host
from holodeck.messages.errors import SessionBusyError
from holodeck.messages.keys import family_of, outbox_key
from holodeck.messages.views import Erased, Pruned
from holodeck.store import Key, Store
from holodeck.store.protocol import ALL, CONTENT

_AT_ONCE = 64
"""Deletes that are under way together share a commit."""


async def prune(store: Store, host: Host, agent: str, owner: str | None, cutoff: float) -> Pruned:
    outcomes = Counter[str]()

    async def delete(key: Key) -> None:
        if key.kind == "upload":
            return await store.delete(key)
        try:
            await host.perform(Delete(key, unused_since=cutoff))
            outcomes["deleted"] += not key.is_child
        except SessionBusyError:
            outcomes["skipped"] += not key.is_child
        return None

    entries = await store.entries(agent)
    families = {family_of(entry.key) for entry in entries if entry.key.kind == "session"}
    keys = [
        key
        for key in (entry.key for entry in entries if entry.updated_at < cutoff)
        if owner in (None, key.owner)
        # A conversation goes before its children, so a prune that was cut short has left some.
        if key.kind in ("session", "upload") or (key.is_child and family_of(key) not in families)
    ]
    await _in_groups(delete, keys)
    pruned = Pruned(outcomes["deleted"])
    pruned.skipped = outcomes["skipped"]
    return pruned


async def erase(store: Store, host: Host, agent: str, owner: str) -> Erased:
    async def delete(key: Key) -> None:
        if key.kind == "session" or key.is_child:
            await host.perform(Delete(key))
        else:
            await store.delete(key)

    async def owned() -> list[Key]:
        return [
            e.key for kind in CONTENT for e in await store.sessions(agent, owner, ALL, kind=kind)
        ] + await named_users.facts_under(store, agent, owner)

    await store.finish_deletions(agent, owner)
    keys = await owned()
    await _in_groups(delete, [key for key in keys if key.kind == "session"])
    # Listed again: until its conversation was gone, a running turn could keep another fact.
    await _in_groups(delete, await owned())
    await store.delete(outbox_key(agent, owner))
    counts = Counter(key.kind for key in keys)
    return Erased(counts["session"], counts["upload"], counts["memory"])


async def _in_groups(delete: Callable[[Key], Awaitable[None]], keys: Sequence[Key]) -> None:
    for start in range(0, len(keys), _AT_ONCE):
        await asyncio.gather(*map(delete, keys[start : start + _AT_ONCE]))
