"""Clears or deletes a session that has no actor."""

from contextlib import suppress

from holodeck.journal.records import Cleared
from holodeck.messages.errors import StoreError
from holodeck.sessions.journal import Journal
from holodeck.store import Key, Store


async def clear(store: Store, key: Key) -> None:
    journal = Journal(store, key)
    await journal.load()
    if journal.conversation.turns:
        await journal.close_abandoned()
        await journal.commit([Cleared()])


async def delete(store: Store, key: Key) -> None:
    """The uploads go first: once the session is gone, nothing names them."""
    journal = Journal(store, key)
    with suppress(StoreError):  # A damaged conversation can still be deleted.
        await journal.load()
    for log in journal.conversation.turns.values():
        for file in log.accepted.message.files if log.accepted.message else ():
            if file.file_id:
                await store.delete(Key(key.agent, key.owner, file.file_id, "upload"))
    await store.delete(key)
