"""What every store does: keep a journal of opaque batches for each key, under a fence."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from holodeck.messages.errors import SessionBusyError
from holodeck.messages.keys import Key as Key


class Batch(Struct, frozen=True):
    """One atomic append."""

    body: bytes
    title: str
    """What a listing shows for the journal from now on."""
    at: float


class Stored(Struct, frozen=True):
    seq: int = 0
    """Grows with every append and delete. Zero means that the key has never been written."""
    bodies: Sequence[bytes] = ()


class Entry(Struct, frozen=True):
    """A journal in a listing."""

    key: Key
    title: str
    created_at: float
    updated_at: float


class ConflictError(SessionBusyError):
    def __init__(self) -> None:
        super().__init__(
            "Another process wrote to this conversation at the same time, and has taken it over. "
            "Send your message again once its turn has ended."
        )


class Store(Protocol):
    """Any method may raise `StoreError`. A write is durable when it returns."""

    async def append(self, key: Key, expected_seq: int, batch: Batch) -> int:
        """The new seq. Raises `ConflictError`, writing nothing, if the seq is another."""

    async def load(self, key: Key) -> Stored: ...

    async def seq(self, key: Key) -> int: ...

    async def delete(self, key: Key) -> None:
        """Remove the content and leave a tombstone with a higher seq. An unknown key gets none."""

    async def sessions(
        self, agent: str, owner: str, limit: int, before: tuple[float, str] | None = None
    ) -> list[Entry]:
        """An owner's sessions by falling (`updated_at`, id), from below `before`."""

    async def entries(self, agent: str) -> list[Entry]:
        """All of an agent's sessions and uploads, whoever owns them."""

    def outage(self) -> str | None:
        """Why the store is out of reach, while it is."""

    async def close(self) -> None: ...
