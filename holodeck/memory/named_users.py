"""Keeps apart the memories of the people who share one owner, as behind a chat front end's key.

Each one's facts have an owner of their own, so that reading them never goes through the others'.
A row leads to each fact from the real owner, for erasing.
"""

import hashlib

from holodeck.store.protocol import Key, Row, Store

NAMED_USERS = "named-user:"


def owner_of_facts(owner: str, user: str | None) -> str:
    return f"{_prefix(owner)}:{_digest(user)}" if user else owner


def rows_of(key: Key) -> list[Row]:
    is_named = key.kind == "memory" and key.owner.startswith(NAMED_USERS)
    return [Row(key.owner.rpartition(":")[0], f"{key.owner}/{key.id}")] if is_named else []


async def facts_under(store: Store, agent: str, owner: str) -> list[Key]:
    keys, after = [], ""
    while rows := await store.rows(agent, _prefix(owner), after=after):
        after = rows[-1][1].order
        keys += [key for key, _ in rows]
    return keys


def _prefix(owner: str) -> str:
    return NAMED_USERS + _digest(owner)


def _digest(name: str) -> str:
    return hashlib.blake2s(name.encode(), digest_size=16).hexdigest()
