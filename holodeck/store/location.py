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

VARIABLE = "HOLODECK_STORE"
_NATS = ("nats", "tls")
_POSTGRES = ("postgresql", "postgres")
_LIBPQ_KEYWORDS = re.compile(r"\s*(host|hostaddr|dbname|user|password|port) ?=")

Location = str | os.PathLike[str] | None


def named_store(location: Location, agent: Agent) -> Location:
    """The store that was given, or else the environment's, if it has one."""
    return (agent.environment.get(VARIABLE, "").strip() or None) if location is None else location


def is_shared(location: Location) -> bool:
    """Whether the store makes a cluster of the processes that open it."""
    return _scheme(location) in _NATS + _POSTGRES


def identity_of(location: Location, agent: Agent, memory: MemoryStore) -> str:
    """The same in the processes that share the store. It may hold a password."""
    if location == "memory":
        return f"{os.getpid()} {id(memory)}"
    return str(location if is_shared(location) else _path(location, agent).resolve())


async def open_store(location: Location, agent: Agent, memory: MemoryStore) -> Store:
    if location == "memory":
        return memory
    if (scheme := _scheme(location)) in _NATS:
        extras.require("nats", "nats", "A NATS store", ConfigError)
        await to_thread.run_sync(import_module, "holodeck.store.nats")
        from holodeck.store.nats import NatsStore

        return await NatsStore.open(str(location), agent.environment, agent.name)
    if scheme in _POSTGRES:
        extras.require("postgres", "asyncpg", "A PostgreSQL store", ConfigError)
        await to_thread.run_sync(import_module, "holodeck.store.postgres")
        from holodeck.store.postgres import PostgresStore

        return await PostgresStore.open(str(location), agent.environment, agent.name)
    return await SqliteStore.open(await to_thread.run_sync(_path, location, agent))


def default_store(agent: Agent) -> str | os.PathLike[str]:
    """What keeps the agent's conversations unless a store is given."""
    return named_store(None, agent) or _path(None, agent)


def store_file(location: str | os.PathLike[str]) -> Path:
    """The file that it names. What only resembles a path is refused, and never repeated."""
    scheme = _scheme(location)
    if scheme or not location or _LIBPQ_KEYWORDS.match(str(location)):
        raise ConfigError(
            f"There is no {f'{scheme}://' if scheme else 'such'} store. "
            "Give a path, memory, or a postgresql:// or nats:// URL."
        )
    try:
        return Path(location).expanduser().absolute()
    except RuntimeError:
        raise ConfigError(f"The store {location} is in the home of an unknown user.") from None


def _scheme(location: Location) -> str | None:
    found = re.match(r"\s*([\w+.:-]+?)://", location) if isinstance(location, str) else None
    return found[1].lower() if found else None


def _path(location: Location, agent: Agent) -> Path:
    if location is not None:
        return store_file(location)
    try:
        return state_folder.create(agent.folder) / "sessions.db"
    except OSError as error:
        raise StoreError(
            f"Conversations cannot be kept in {agent.folder}: {error.strerror}. Name another store."
        ) from error
