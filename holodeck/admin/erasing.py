"""Clears or deletes a session that has no actor."""

import time
from contextlib import suppress

from holodeck.admin import receipts
from holodeck.journal.conversation import Conversation
from holodeck.journal.records import Cleared
from holodeck.journal.steps import INTERRUPTION
from holodeck.journal.waits import is_overdue
from holodeck.messages.commands import Delete, Host
from holodeck.messages.errors import SessionBusyError, StoreError
from holodeck.messages.keys import Key
from holodeck.storage.children import descendants
from holodeck.storage.journal import HeldElsewhereError, Journal

IN_USE = "This conversation is in use."


async def clear(journal: Journal, host: Host) -> None:
    await journal.load()
    if await journal.is_held_elsewhere():
        raise HeldElsewhereError
    if journal.conversation.turns:
        for turn_id in [*journal.conversation.open] if journal.conversation.is_resting else ():
            await journal.close_asleep(turn_id, "cancelled", None)
        await journal.close_abandoned(dict.fromkeys(journal.conversation.open, INTERRUPTION))
        await journal.commit([Cleared()])
        await _delete_children(journal, host)


async def delete(journal: Journal, command: Delete, host: Host) -> None:
    store, key, unused_since = journal.store, journal.key, command.unused_since
    with suppress(StoreError):  # A damaged conversation can still be deleted.
        await journal.load()
    times = (log.accepted.at for log in journal.conversation.turns.values())
    if command.begun_before and next(filter(None, times), 0) >= command.begun_before:
        raise SessionBusyError(IN_USE)
    if unused_since is not None:
        if await journal.is_held_elsewhere() or journal.conversation.active_at >= unused_since:
            raise SessionBusyError(IN_USE)
        is_spared = command.spares_any_run and await _has_live_run(journal)
        if not key.is_child and (is_spared or _is_waiting(journal.conversation)):
            raise SessionBusyError("A run waits in this conversation.")
    is_pruned = unused_since is not None or command.begun_before is not None
    await receipts.leave(store, key, journal.conversation, is_pruned=is_pruned)
    if unused_since is not None:
        await store.delete(key, expected_seq=journal.seq or None)
    elif journal.conversation.open:
        await store.delete(key)  # Another process may run it, and would start its children anew.
    # Otherwise the uploads and children go first: once the session is gone, nothing names them.
    for log in journal.conversation.turns.values():
        for file in log.accepted.message.files if log.accepted.message else ():
            if file.file_id:
                await store.delete(Key(key.agent, key.owner, file.file_id, "upload"))
    await _delete_children(journal, host)
    if unused_since is None and not journal.conversation.open:
        await store.delete(key)


async def _has_live_run(journal: Journal) -> bool:
    return bool(journal.conversation.waiting) or None in (await journal.fates()).values()


def _is_waiting(conversation: Conversation) -> bool:
    """For an approver, in the queue or in a workflow. A client that was to run a tool is gone."""
    is_queued = conversation.is_resting and conversation.open
    return bool(is_queued or any(log.run.is_workflow for log in conversation.open.values())) or any(
        wait.run.is_workflow
        or wait.terms.needs in ("event", "timer")
        or (wait.terms.needs == "approval" and not is_overdue(wait.terms, time.time()))
        for wait in conversation.open_waits()
    )


async def _delete_children(journal: Journal, host: Host) -> None:
    if not journal.key.is_child:  # The top of a tree finds all of it.
        async for child in descendants(journal.store, journal.key):
            await host.perform(Delete(child))
