"""One session's journal in its store: a record takes effect only once the store has it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from holodeck.journal import endings, records
from holodeck.journal.conversation import Conversation, titled
from holodeck.journal.next_step import Policy, why_not_resumed
from holodeck.journal.positions import numbered
from holodeck.journal.records import Record, Renamed, Rewound, TakenOver
from holodeck.journal.turn_log import IllegalMoveError
from holodeck.messages.errors import NotFoundError, SessionBusyError, StoreError
from holodeck.messages.values import Failure
from holodeck.sessions import blobs, children, rows
from holodeck.store import Batch, Key, Row, Store
from holodeck.store.memory import MemoryStore


class HeldElsewhereError(SessionBusyError):
    """Another live process is running the conversation's open turns."""

    def __init__(self, repeated_turn: str | None = None) -> None:
        super().__init__(
            "Another process is running a turn in this conversation. Try again once it has ended."
        )
        self.repeated_turn = repeated_turn
        """The turn that the refused message has started before."""


class Journal:
    """It starts out as a session that has never been written; `load` says otherwise.

    With `leased`, it is only used under a lease, which proves that nobody else runs its turns.
    """

    def __init__(self, store: Store, key: Key, policy: Policy, *, leased: bool = False) -> None:
        self.store = store
        self.key = key
        self.seq = 0
        self.conversation = Conversation()
        self._policy = policy
        self._leased = leased
        self._brought: blobs.Blobs = {}

    @property
    def outlasts_process(self) -> bool:
        return not isinstance(self.store, MemoryStore)

    async def load(self) -> None:
        stored = await self.store.load(self.key)
        self.seq, self.conversation = stored.seq, _folded(self.key, stored.bodies)

    async def refresh(self) -> bool:
        """Catch up with whatever others have written, and say whether that was anything."""
        seq = self.seq
        if not seq or await self.store.seq(self.key) != seq:
            await self.load()
        return self.seq != seq

    def bring(self, contents: blobs.Blobs) -> None:
        """Blobs to store with the next commit."""
        self._brought = self._brought | contents

    async def commit(self, batch: Sequence[Record], at: float = 0) -> None:
        """All of the records or none. Raises `ConflictError` if someone else has written."""
        batch, files = await blobs.set_aside(batch)
        brought = self._brought
        added, removed = rows.changes(self.key, self.conversation, batch)
        self.seq = await self.store.append(
            self.key,
            self.seq,
            Batch(
                records.encode(batch),
                titled(self.conversation.title, batch),
                at or time.time(),
                blobs=files | brought,
                add_rows=added,
                remove_rows=removed,
            ),
        )
        if self._brought is brought:
            self._brought = {}
        for record in batch:
            self.conversation.apply(record)

    async def rename(self, title: str) -> None:
        """This is no use of the conversation, which keeps its place in listings."""
        if not self.conversation.turns:
            raise NotFoundError(f"No session has the id {self.key.id!r}.")
        await self.commit([Renamed(title)], at=self.conversation.active_at)

    # The rest is for open turns that no actor of this process is running.

    async def is_held_elsewhere(self) -> bool:
        """Whether a live process runs them. The journal is up to date afterwards."""
        presence = self.store.presence
        while self.conversation.open:
            holder = self.conversation.holder
            is_other = not self._leased and holder not in ("", presence.me)
            is_alive = is_other and await presence.is_alive(holder)
            # Read afterwards: the holder may have ended them just before it went.
            changed = await self.refresh()
            if is_alive and self.conversation.open and self.conversation.holder == holder:
                return True
            if not changed:
                break
        return False

    async def fates(self) -> dict[str, Failure | None]:
        """For each, why it must be closed, or None if it is to be resumed."""
        conversation, now = self.conversation, time.time()
        fates = {
            log.id: why_not_resumed(conversation, log, self._policy, now)
            for log in conversation.open.values()
        }
        if self.key.is_child:  # Nobody asks but a parent that is running.
            return fates
        # An import has no row. Its open turns are a copy of some that ran, or still run, elsewhere.
        if None in fates.values() and not await self.store.has_row(
            self.key, rows.open_work(self.key, conversation.holder)
        ):
            return dict.fromkeys(fates, endings.INTERRUPTION)
        return fates

    async def take_over(self) -> None:
        """Close those that cannot go on, and hold the others from here on."""
        fates = await self.fates()
        batch = self.closings(fates)
        if going_on := [self.conversation.open[id_] for id_, fate in fates.items() if not fate]:
            batch.append(TakenOver(self.store.presence.me))
            for log in going_on:
                batch += numbered([Rewound(log.id, 0)], log.position) if log.began else ()
        await self.commit(batch)

    def closings(self, fates: dict[str, Failure | None]) -> list[Record]:
        logs = self.conversation.open
        return [
            record
            for turn_id, failure in fates.items()
            if failure
            for record in numbered(
                endings.interruption(logs[turn_id], failure), logs[turn_id].position
            )
        ]


def waiting_rows(key: Key, bodies: Sequence[bytes]) -> list[Row]:
    """The rows of a journal that is being imported: as a child, or for its open requests."""
    if key.is_child:
        return [children.row_of(key)]
    with suppress(StoreError):
        conversation = _folded(key, bodies)
        return list(rows.waiting(key, conversation, conversation.head))
    return []


def _folded(key: Key, bodies: Sequence[bytes]) -> Conversation:
    conversation = Conversation()
    with damage_named(key):
        for body in bodies:
            for record in records.decode(body):
                conversation.apply(record)
    return conversation


@contextmanager
def damage_named(key: Key) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeError, IllegalMoveError, KeyError) as error:
        raise StoreError(
            f"The stored conversation {key.id!r} is damaged, or was written by a newer "
            f"HoloDeck ({error}). It is untouched.",
            retriable=False,
        ) from error
