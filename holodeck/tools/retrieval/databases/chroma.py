"""An index on a Chroma server: a collection of vectors, and one of blobs."""

import base64
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
from chromadb.api import ClientAPI
from chromadb.api.models.Collection import Collection
from chromadb.errors import NotFoundError

from holodeck.config import Agent
from holodeck.messages.errors import StoreError
from holodeck.tools.retrieval.databases import chroma_lock
from holodeck.tools.retrieval.databases.chroma_connection import Connection
from holodeck.tools.retrieval.databases.protocol import IsHeld
from holodeck.tools.retrieval.embedders import Vectors
from holodeck.tools.retrieval.index import Neighbours

T = TypeVar("T")

# These three keep within Chroma Cloud's quotas.
_PIECE = 16_000
"""The characters in one record of a blob."""
_PAGE = 300
"""The records that one request reads or writes."""
_PREDICATES = 8
"""Each value in a filter's list counts as one."""


class Client:
    """A blob is the records `KEY 0`, `KEY 1` and so on. The first is there only while all are."""

    def __init__(self, url: str, name: str, agent: Agent) -> None:
        self._connection = Connection(url)
        self._vectors, self._blobs, self._lock = name, f"{name}_files", f"{name}_lock"
        self._collections: dict[str, Collection] = {}

    async def connect(self) -> None:
        await self._connection.open()

    async def close(self) -> None:
        await self._connection.close()

    @asynccontextmanager
    async def lock(self) -> AsyncIterator[IsHeld]:
        async with chroma_lock.lock(self._connection, self._lock) as is_held:
            await self._create(self._blobs)
            await self._create(self._vectors)
            yield is_held

    async def get(self, key: str) -> bytes | None:
        first = await self._read(self._blobs, lambda blobs: blobs.get(f"{key} 0"))
        if not (first and first["documents"] and first["metadatas"]):
            return None
        ids = [f"{key} {number}" for number in range(int(str(first["metadatas"][0]["pieces"])))]
        pieces = {ids[0]: first["documents"][0]}
        for some in _in_slices(ids[1:], _PAGE):
            if found := await self._read(self._blobs, partial(Collection.get, ids=some)):
                pieces.update(zip(found["ids"], found["documents"] or (), strict=True))
        is_whole = len(pieces) == len(ids)
        return base64.b64decode("".join(pieces[id] for id in ids)) if is_whole else None

    async def put(self, key: str, blob: bytes) -> None:
        text = base64.b64encode(blob).decode()
        starts = range(0, len(text), _PIECE)
        for some in reversed(_in_slices(starts, _PAGE)):
            upsert = partial(
                Collection.upsert,
                ids=[f"{key} {start // _PIECE}" for start in some],
                documents=[text[start : start + _PIECE] for start in some],
                metadatas=[{"key": key, "pieces": len(starts)}] * len(some),
                embeddings=np.zeros((len(some), 1), np.float32),  # Every record needs one.
            )
            await self._use(self._blobs, upsert)

    async def keys(self) -> set[str]:
        return {id.removesuffix(" 0") for id in await self._ids(self._blobs) if id.endswith(" 0")}

    async def delete(self, keys: Sequence[str]) -> None:
        for some in _in_slices(keys, _PREDICATES):
            await self._use(self._blobs, partial(Collection.delete, ids=[f"{k} 0" for k in some]))
            rest: Any = {"key": {"$in": some}}
            await self._use(self._blobs, partial(Collection.delete, where=rest))

    async def digests(self) -> set[bytes]:
        return set(map(bytes.fromhex, await self._ids(self._vectors)))

    async def add(self, digests: Sequence[bytes], vectors: Vectors) -> None:
        ids = [digest.hex() for digest in digests]
        for first in range(0, len(ids), _PAGE):
            page = slice(first, first + _PAGE)
            upsert = partial(Collection.upsert, ids=ids[page], embeddings=vectors[page])
            await self._use(self._vectors, upsert)

    async def remove(self, digests: Sequence[bytes]) -> None:
        for some in _in_slices([digest.hex() for digest in digests], _PAGE):
            await self._use(self._vectors, partial(Collection.delete, ids=some))

    async def drop_vectors(self) -> None:
        await self._connection.call(lambda client: client.delete_collection(self._vectors))
        await self._create(self._vectors)

    async def nearest(self, query: Vectors, count: int) -> Neighbours:
        """A query has no pages. Only a server of one's own gives more than one page's worth."""
        if count > _PAGE:
            with suppress(StoreError):
                return await self._nearest(query, count)
        return await self._nearest(query, min(count, _PAGE))

    async def _nearest(self, query: Vectors, count: int) -> Neighbours:
        found = await self._use(
            self._vectors,
            lambda collection: collection.query(query, n_results=count, include=["distances"]),
        )
        rows = zip(found["ids"][0], (found["distances"] or [[]])[0], strict=True)
        return {bytes.fromhex(id): 1 - distance for id, distance in rows}

    async def _create(self, name: str) -> None:
        """They are unit vectors, so their inner product is their cosine."""
        self._collections[name] = await self._connection.call(
            lambda client: client.get_or_create_collection(
                name,
                configuration={"hnsw": {"space": "ip", "ef_construction": 128, "ef_search": 200}},
                embedding_function=None,
            )
        )

    async def _ids(self, name: str) -> list[str]:
        ids: list[str] = []
        page = partial(Collection.get, include=[], limit=_PAGE)
        while more := (await self._use(name, partial(page, offset=len(ids))))["ids"]:
            ids += more
        return ids

    async def _use(self, name: str, work: Callable[[Collection], T]) -> T:
        return await self._connection.call(lambda client: self._on(client, name, work))

    async def _read(self, name: str, work: Callable[[Collection], T]) -> T | None:
        """None if there is no such collection."""

        def attempt(client: ClientAPI) -> T | None:
            with suppress(NotFoundError):
                return self._on(client, name, work)
            return None

        return await self._connection.call(attempt)

    def _on(self, client: ClientAPI, name: str, work: Callable[[Collection], T]) -> T:
        """A collection that another process has made afresh has a new id."""
        if name in self._collections:
            with suppress(NotFoundError):
                return work(self._collections[name])
        self._collections[name] = client.get_collection(name, embedding_function=None)
        return work(self._collections[name])


def _in_slices(items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[first : first + size]) for first in range(0, len(items), size)]
