"""Opens the store that a user named."""

import os
from pathlib import Path

from anyio import to_thread

from holodeck import state_folder
from holodeck.config import Agent
from holodeck.errors import StoreError
from holodeck.store.memory import MemoryStore
from holodeck.store.protocol import Store
from holodeck.store.sqlite import SqliteStore


async def open_store(
    location: str | os.PathLike[str] | None, agent: Agent, memory: MemoryStore
) -> Store:
    if location == "memory":
        return memory
    if isinstance(location, str) and "://" in location:
        scheme = location.partition("://")[0]
        raise StoreError(f"There is no {scheme}:// store. Give a path or memory.", retriable=False)
    return await SqliteStore.open(await to_thread.run_sync(_path, location, agent))


def _path(location: str | os.PathLike[str] | None, agent: Agent) -> Path:
    if location is not None:
        return Path(location).expanduser().absolute()
    try:
        return state_folder.create(agent.folder) / "sessions.db"
    except OSError as error:
        raise StoreError(
            f"Conversations cannot be kept in {agent.folder}: {error.strerror}. Name another store."
        ) from error
