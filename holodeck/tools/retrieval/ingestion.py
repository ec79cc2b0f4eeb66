"""Brings a tool's index up to date with its source, redoing only what changed."""

import asyncio
import hashlib
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import ParamSpec, TypeVar

from holodeck.attachments.converter import Converter
from holodeck.config.schema import Agent, HierarchicalTool
from holodeck.messages.errors import ConfigError, InvalidFileError, TooLargeError
from holodeck.messages.values import Progress
from holodeck.system import state_folder
from holodeck.system.startup import Startup
from holodeck.tools.retrieval import sources
from holodeck.tools.retrieval.embedders import REMOTE_TOKENS, Embedder
from holodeck.tools.retrieval.index import FORMAT, Index

P = ParamSpec("P")
T = TypeVar("T")

# OpenAI takes 300,000 tokens in a request, and no token is shorter than a byte.
MAX_BATCH_BYTES = 280_000
_SHAPE_CHUNKS = (
    *("chunk_size", "chunk_overlap", "chunking_strategy", "max_chunk_tokens"),
    *("vector_field", "meta_fields", "id_field", "record_path", "delimiter"),
)

logger = logging.getLogger(__name__)


class Ingestion:
    """Owns an index, and the one thread that may touch it."""

    def __init__(
        self, config: sources.Config, embedder: Embedder | None, agent: Agent, startup: Startup
    ) -> None:
        self._config = config
        self._embedder = embedder
        self._agent = agent
        self._startup = startup
        self._thread = ThreadPoolExecutor(1, "holodeck-index")

    def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._thread.submit(work, *args, **kwargs))

    async def open(self, exit_stack: AsyncExitStack) -> Index:
        """The index, up to date and frozen."""
        exit_stack.callback(self._thread.shutdown, wait=False)
        try:
            files = await self.run(sources.find, self._config)
            path = await self.run(self._path)
            async with self._alone(path.with_suffix(".lock")):
                try:
                    return await self._update(path, files, exit_stack, self._startup.force_ingest)
                except sqlite3.OperationalError:
                    raise  # A full or read-only disk, which starting afresh does not cure.
                except sqlite3.DatabaseError as error:
                    logger.warning("The index of %s is built anew: %s.", self._config.name, error)
                    return await self._update(path, files, exit_stack, True)
        except (OSError, sqlite3.Error) as error:
            place = self._agent.folder / state_folder.NAME
            raise ConfigError(f"Cannot index {self._config.name} in {place}: {error}.") from None

    def _path(self) -> Path:
        (folder := state_folder.create(self._agent.folder) / "index").mkdir(exist_ok=True)
        key = ascii((FORMAT, self._agent.name, self._config.name))
        return folder / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.db"

    @asynccontextmanager
    async def _alone(self, path: Path) -> AsyncIterator[None]:
        """Wait for any other writer. SQLite's lock works everywhere, and dies with its process."""
        lock = await self.run(sqlite3.connect, path, timeout=0.1, isolation_level=None)
        try:
            while not await self.run(_take, lock):
                continue
            yield
        finally:
            self._thread.submit(lock.close)

    async def _update(
        self, path: Path, files: dict[str, Path], exit_stack: AsyncExitStack, afresh: bool
    ) -> Index:
        identity = self._embedder.identity if self._embedder else ""
        index = await self.run(Index, path, identity, afresh=afresh)
        exit_stack.push_async_callback(self.run, index.close)
        await self._read(index, files, identity)
        if self._embedder:
            await self._embed(index, self._embedder)
        await self.run(index.freeze)
        if not index.size:
            logger.warning(
                "%s has nothing to search in %s.", self._config.name, self._config.source
            )
        return index

    async def _read(self, index: Index, files: dict[str, Path], identity: str) -> None:
        config = self._config
        settings = ascii([identity, *(getattr(config, key, None) for key in _SHAPE_CHUNKS)])
        tokens = self._embedder.max_tokens if self._embedder else REMOTE_TOKENS
        words = isinstance(config, HierarchicalTool)
        known = await self.run(index.fingerprints)
        await self.run(index.forget, known.keys() - files.keys())

        label, is_shown = f"Reading {config.name}", False
        async with Converter(self._agent.execution.file_timeout) as converter:
            for done, (name, path) in enumerate(files.items()):
                try:
                    fingerprint = await self.run(_fingerprint, path, settings)
                    if fingerprint == known.get(name):
                        continue
                    self._startup.report(Progress(label, done, len(files)))
                    is_shown = True
                    chunks = await sources.read(path, config, tokens, converter)
                except (InvalidFileError, TooLargeError) as error:
                    if path == config.source:
                        raise ConfigError(f"Cannot index {config.name}: {error}") from None
                    logger.warning("%s skips a file: %s", config.name, error)
                    await self.run(index.forget, [name])
                else:
                    await self.run(index.put, name, fingerprint, chunks, words=words)
        if is_shown:
            self._startup.report(Progress(label, len(files), len(files)))

    async def _embed(self, index: Index, embedder: Embedder) -> None:
        """Each batch is committed as it comes, so a failure or a kill loses one at most."""
        missing = await self.run(index.unembedded)
        label, done = f"Indexing {self._config.name}", 0
        for ids in _batches(missing, embedder.batch_size):
            self._startup.report(Progress(label, done, len(missing)))
            vectors = await embedder.embed(await self.run(index.texts, ids))
            await self.run(index.put_vectors, ids, vectors)
            done += len(ids)
        if missing:
            self._startup.report(Progress(label, done, done))


def _take(lock: sqlite3.Connection) -> bool:
    try:
        lock.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


def _fingerprint(path: Path, settings: str) -> bytes:
    """Of the content, as a checkout or a copy changes times and nothing else."""
    try:
        if path.stat().st_size > sources.MAX_SOURCE_BYTES:
            raise TooLargeError(f"{path} is larger than {sources.MAX_SOURCE_BYTES >> 20} MB.")
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.sha256(settings.encode())).digest()
    except OSError as error:
        raise InvalidFileError(f"{path} cannot be read: {error.strerror}.") from None


def _batches(sizes: list[tuple[int, int]], most: int) -> Iterator[list[int]]:
    batch: list[int] = []
    total = 0
    for id, size in sizes:
        if batch and (len(batch) == most or total + size > MAX_BATCH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(id)
        total += size
    if batch:
        yield batch
