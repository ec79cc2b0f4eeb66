"""Clears or deletes a session that has no actor."""

from contextlib import suppress

from holodeck.journal.endings import INTERRUPTION
from holodeck.journal.records import Cleared
from holodeck.messages.errors import SessionBusyError, StoreError
from holodeck.messages.keys import Key
from holodeck.sessions.journal import HeldElsewhereError, Journal

IN_USE = "This conversation is in use."


async def clear(journal: Journal) -> None:
    await journal.load()
    if await journal.is_held_elsewhere():
        raise HeldElsewhereError
    if journal.conversation.turns:
        abandoned = journal.closings(dict.fromkeys(journal.conversation.open, INTERRUPTION))
        await journal.commit([*abandoned, Cleared()])


async def delete(journal: Journal, unused_since: float | None) -> None:
    store, key = journal.store, journal.key
    with suppress(StoreError):  # A damaged conversation can still be deleted.
        await journal.load()
    if unused_since is not None:
        if await journal.is_held_elsewhere() or journal.conversation.active_at >= unused_since:
            raise SessionBusyError(IN_USE)
        await store.delete(key, expected_seq=journal.seq or None)
    # Otherwise the uploads go first: once the session is gone, nothing names them.
    for log in journal.conversation.turns.values():
        for file in log.accepted.message.files if log.accepted.message else ():
            if file.file_id:
                await store.delete(Key(key.agent, key.owner, file.file_id, "upload"))
    if unused_since is None:
        await store.delete(key)
