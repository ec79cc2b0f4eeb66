"""One session's journal: a record takes effect only once the store has it."""

import time
from collections.abc import Collection, Sequence

import msgspec

from holodeck.journal import records
from holodeck.journal.conversation import Conversation, titled
from holodeck.journal.records import Record
from holodeck.journal.turn_log import IllegalMoveError
from holodeck.messages.errors import StoreError
from holodeck.store import Batch, Key, Store


class Journal:
    """It starts out as a session that has never been written; `load` says otherwise."""

    def __init__(self, store: Store, key: Key) -> None:
        self._store = store
        self._key = key
        self.seq = 0
        self.conversation = Conversation()

    async def load(self) -> None:
        stored = await self._store.load(self._key)
        conversation = Conversation()
        try:
            for body in stored.bodies:
                for record in records.decode(body):
                    conversation.apply(record)
        except (msgspec.DecodeError, UnicodeError, IllegalMoveError, KeyError) as error:
            raise StoreError(
                f"The stored conversation {self._key.id!r} is damaged, or was written by a newer "
                f"HoloDeck ({error}). It is untouched.",
                retriable=False,
            ) from error
        self.seq, self.conversation = stored.seq, conversation

    async def refresh(self) -> None:
        """Catch up with whatever other processes have written."""
        if not self.seq or await self._store.seq(self._key) != self.seq:
            await self.load()

    async def commit(self, batch: Sequence[Record]) -> None:
        """All of the records or none. Raises `ConflictError` if someone else has written."""
        title = titled(self.conversation.title, batch)
        self.seq = await self._store.append(
            self._key, self.seq, Batch(records.encode(batch), title, time.time())
        )
        for record in batch:
            self.conversation.apply(record)

    async def close_abandoned(self, live: Collection[str] = ()) -> None:
        """End the open turns that nobody here is running, as a dead process left them."""
        abandoned = [log for log in self.conversation.open.values() if log.id not in live]
        if abandoned:
            await self.commit([event for log in abandoned for event in log.interruption()])
