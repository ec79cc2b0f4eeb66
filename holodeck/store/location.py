"""Opens the store that a user named."""

import os
import re
from importlib import import_module
from pathlib import Path

from anyio import to_thread

from holodeck.config import Agent
from holodeck.messages.errors import ConfigError, StoreError
from holodeck.store.memory import MemoryStore
from holodeck.store.protocol import Store
from holodeck.store.sqlite import SqliteStore
from holodeck.system import extras, state_folder


async def open_store(
    location: str | os.PathLike[str] | None, agent: Agent, memory: MemoryStore
) -> Store:
    if location == "memory":
        return memory
    if is_nats(location):
        extras.require("nats", "nats", "A NATS store", ConfigError)
        await to_thread.run_sync(import_module, "holodeck.store.nats")
        from holodeck.store.nats import NatsStore

        return await NatsStore.open(str(location), agent.environment, agent.name)
    if scheme := _scheme(location):
        raise ConfigError(f"There is no {scheme}:// store. Give a path, memory or a nats:// URL.")
    return await SqliteStore.open(await to_thread.run_sync(_path, location, agent))


def is_nats(location: str | os.PathLike[str] | None) -> bool:
    return _scheme(location) in ("nats", "tls")


def _scheme(location: str | os.PathLike[str] | None) -> str | None:
    found = re.match(r"\s*([\w+.-]+)://", location) if isinstance(location, str) else None
    return found[1].lower() if found else None


def _path(location: str | os.PathLike[str] | None, agent: Agent) -> Path:
    if location is not None:
        return Path(location).expanduser().absolute()
    return default_store(agent)


def default_store(agent: Agent) -> Path:
    """The file that keeps the agent's conversations unless another store is named."""
    try:
        return state_folder.create(agent.folder) / "sessions.db"
    except OSError as error:
        raise StoreError(
            f"Conversations cannot be kept in {agent.folder}: {error.strerror}. Name another store."
        ) from error
