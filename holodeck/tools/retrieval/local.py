"""The built-in index, in `.holodeck/index/`, which the processes on one machine share.

They take turns to update it. Whoever finishes writes a stamp that names the edition. A search
reads the stamp first, and so moves from one whole edition to the next, never to half of one.
"""

import hashlib
import logging
import sqlite3
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from holodeck.messages.errors import ConfigError
from holodeck.system import state_folder
from holodeck.tools.retrieval.embedders import Vectors
from holodeck.tools.retrieval.index import FORMAT, Index, Neighbours
from holodeck.tools.retrieval.ingestion import Ingestion

logger = logging.getLogger(__name__)


class LocalIndex:
    """Keeps `index` at the latest edition that this process's embedding model can search."""

    index: Index

    def __init__(self, ingestion: Ingestion) -> None:
        self._ingestion = ingestion
        self._run = ingestion.run
        self._name = ingestion.config.name
        agent = ingestion.agent
        key = hashlib.sha256(ascii((FORMAT, agent.name, self._name)).encode()).hexdigest()[:16]
        self._path = agent.folder / state_folder.NAME / "index" / f"{key}.db"
        if ingestion.embedder and ingestion.embedder.scratch:
            self._path = ingestion.embedder.scratch / self._path.name
        self._stamp = self._path.with_suffix(".edition")
        self._seen = ""

    async def open(self, files: dict[str, Path], exit_stack: AsyncExitStack) -> None:
        """Bring the index up to date."""
        try:
            await self._run(self._make_folder)
            async with self._alone():
                try:
                    await self._update(files, afresh=self._ingestion.startup.force_ingest)
                except sqlite3.OperationalError:
                    raise  # A full or read-only disk, which starting afresh does not cure.
                except sqlite3.DatabaseError as error:
                    logger.warning("The index of %s is built anew: %s.", self._name, error)
                    await self._update(files, afresh=True)
        except (OSError, sqlite3.Error) as error:
            place = self._path.parents[1]
            raise ConfigError(f"Cannot index {self._name} in {place}: {error}.") from None
        exit_stack.push_async_callback(self._run, lambda: self.index.close())

    async def refresh(self) -> None:
        """Take up what another process has indexed since."""
        await self._run(self._refresh)

    async def nearest(self, query: Vectors, count: int) -> Neighbours:
        return await self._run(lambda: self.index.nearest(query, count))

    def _make_folder(self) -> None:
        state_folder.create(self._ingestion.agent.folder)
        self._path.parent.mkdir(exist_ok=True)

    async def _update(self, files: dict[str, Path], *, afresh: bool) -> None:
        ingestion = self._ingestion
        await self._run(self._stamp.unlink, missing_ok=True)
        index = await self._run(Index, self._path, ingestion.identity, afresh=afresh)
        try:
            await ingestion.read(index, files)
            missing = await self._run(index.unembedded)
            await ingestion.embed(
                index, missing, lambda *batch: self._run(index.put_vectors, *batch)
            )
            await self._run(index.prune)
            await self._run(index.freeze)
            self._seen = f"{ingestion.kind} {await self._run(index.edition)}"
            await self._run(self._stamp.write_text, self._seen)
        except BaseException:
            ingestion.run_later(index.close)
            raise
        self.index = index

    def _refresh(self) -> None:
        try:
            if self._stamp.read_text() == self._seen:
                return
            with closing(self._open_lock(timeout=0)) as lock:
                if _take(lock):
                    self._move_to(self._stamp.read_text())
        except FileNotFoundError:
            return  # An update is under way, or has failed.
        except (OSError, ValueError, sqlite3.Error) as error:
            logger.warning(
                "%s keeps its old index, and cannot read the new: %s.", self._name, error
            )

    def _move_to(self, stamp: str) -> None:
        self._seen = stamp
        if not stamp.startswith(self._ingestion.kind):
            logger.warning(
                "%s keeps its old index until a restart: the new one is for another "
                "embedding model or type of tool.",
                self._name,
            )
            return
        index = Index(self._path, self._ingestion.identity, afresh=False)
        try:
            index.freeze()
        except sqlite3.Error:
            index.close()
            raise
        old, self.index = self.index, index
        old.close()

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        """Wait for any other writer."""
        lock = await self._run(self._open_lock, timeout=0.1)
        try:
            while not await self._run(_take, lock):
                continue
            yield
        finally:
            self._ingestion.run_later(lock.close)

    def _open_lock(self, timeout: float) -> sqlite3.Connection:
        """SQLite's lock works everywhere, and dies with its process."""
        return sqlite3.connect(
            self._path.with_suffix(".lock"), timeout=timeout, isolation_level=None
        )


def _take(lock: sqlite3.Connection) -> bool:
    try:
        lock.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True
