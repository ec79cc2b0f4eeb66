"""How child sessions are named, and found from the conversation at the top of their tree."""

import hashlib
from collections.abc import AsyncIterator

from holodeck.messages.keys import Kind
from holodeck.store import Key, Row, Store

TABLE = "children"
"""A row for each child. Its id begins with its family's, so a whole tree lies together."""


def child_key(parent: Key, *names: str) -> Key:
    """The same parent and names give the same child, so starting it twice is one start."""
    kind: Kind = "unsaved_child" if parent.is_unsaved else "child"
    return Key(parent.agent, parent.owner, f"{family_of(parent)}{_digest(parent.id, *names)}", kind)


def row_of(child: Key) -> Row:
    return Row(TABLE, child.id)


async def descendants(store: Store, top: Key) -> AsyncIterator[Key]:
    after = family = family_of(top)
    while rows := await store.rows(top.agent, TABLE, after=after):
        for key, row in rows:
            if not row.order.startswith(family):
                return
            after = row.order
            yield key


def family_of(key: Key) -> str:
    return f"{key.id.partition('-')[0] if key.is_child else _digest(key.owner, key.id)}-"


def _digest(*names: str) -> str:
    return hashlib.blake2s("\n".join(names).encode(), digest_size=12).hexdigest()
