"""What a shared index needs of a database: vectors, a few blobs, and a lock."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from holodeck.tools.retrieval.embedders import Vectors
from holodeck.tools.retrieval.index import Neighbours

IsHeld = Callable[[], Awaitable[bool]]
"""Whether the lock is still this process's."""


class VectorDatabase(Protocol):
    """One index's part of a database. Every failure is a `StoreError`.

    Only the holder of the lock writes, and nothing is created before the lock is first taken.
    """

    async def connect(self) -> None:
        """Fail at once if the server is out of reach, or of another kind."""

    async def close(self) -> None: ...

    def lock(self) -> AbstractAsyncContextManager[IsHeld]:
        """Wait for any other writer, unless it has died."""

    async def get(self, key: str) -> bytes | None: ...

    async def put(self, key: str, blob: bytes) -> None: ...

    async def keys(self) -> set[str]: ...

    async def delete(self, keys: Sequence[str]) -> None: ...

    async def digests(self) -> set[bytes]: ...

    async def add(self, digests: Sequence[bytes], vectors: Vectors) -> None: ...

    async def remove(self, digests: Sequence[bytes]) -> None: ...

    async def drop_vectors(self) -> None:
        """After this, vectors of another length may be added."""

    async def nearest(self, query: Vectors, count: int) -> Neighbours: ...
