"""A lock on a server that has none: a collection, which only one process can create.

Its holder keeps changing its metadata. A waiter that sees no change for `LEASE` seconds, by its own
clock, removes it.
"""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
from chromadb.api import ClientAPI
from chromadb.api.models.Collection import Collection
from chromadb.errors import NotFoundError

from holodeck.messages.errors import StoreError
from holodeck.tools.retrieval.databases.chroma_connection import DIAL_PATIENCE, Connection
from holodeck.tools.retrieval.databases.protocol import IsHeld

LEASE = 20.0
_BEATS, _LOOKS = 8, 40
"""In one lease."""


@asynccontextmanager
async def lock(connection: Connection, name: str) -> AsyncIterator[IsHeld]:
    mine = await _take(connection, name)

    async def beat() -> None:
        while True:
            await asyncio.sleep(LEASE / _BEATS)
            with suppress(StoreError):
                await connection.call(lambda _: mine.modify(metadata={"beat": uuid.uuid4().hex}))

    def is_mine(client: ClientAPI) -> bool:
        with suppress(NotFoundError):
            return client.get_collection(name, embedding_function=None).id == mine.id
        return False

    beating = asyncio.create_task(beat())
    try:
        yield lambda: connection.call(is_mine)
    finally:
        beating.cancel()
        with anyio.move_on_after(DIAL_PATIENCE, shield=True), suppress(StoreError):
            await connection.call(lambda client: _remove(client, mine))


async def _take(connection: Connection, name: str) -> Collection:
    token = uuid.uuid4().hex
    seen, since = None, 0.0
    while True:
        held = await connection.call(lambda client: _claim(client, name, token))
        if held.metadata["beat"] == token:
            return held
        if held.metadata["beat"] != seen:
            seen, since = held.metadata["beat"], time.monotonic()
        elif time.monotonic() > since + LEASE:
            await connection.call(partial(_remove, held=held))
        await asyncio.sleep(LEASE / _LOOKS)


def _claim(client: ClientAPI, name: str, token: str) -> Collection:
    """The lock as it stands, with this token if it was free."""
    return client.get_or_create_collection(name, metadata={"beat": token}, embedding_function=None)


def _remove(client: ClientAPI, held: Collection) -> None:
    """Deleting goes by name, and could hit the next holder's. Renaming goes by id."""
    with suppress(NotFoundError):
        held.modify(name=(ended := f"ended-{held.id}"))
        client.delete_collection(ended)
