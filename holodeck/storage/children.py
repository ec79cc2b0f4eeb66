"""How child sessions are found from the conversation at the top of their tree."""

from collections.abc import AsyncIterator

from holodeck.messages.keys import family_of
from holodeck.store import Key, Row, Store


def row_of(child: Key) -> Row:
    return Row(_table(child), child.id)


async def descendants(store: Store, top: Key) -> AsyncIterator[Key]:
    after = ""
    while rows := await store.rows(top.agent, _table(top), after=after):
        after = rows[-1][1].order
        for key, _ in rows:
            yield key


def _table(member: Key) -> str:
    """One for each family, since NATS lists a table whole."""
    return f"children/{family_of(member)}"
