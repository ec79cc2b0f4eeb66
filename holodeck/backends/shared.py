"""The one backend that a runtime's sessions share, started on demand in a task of its own."""

import asyncio
import logging
from typing import TYPE_CHECKING

from holodeck.backends.protocols import AgentBackend, Diagnosable
from holodeck.backends.selector import BackendSelector
from holodeck.config import Agent
from holodeck.messages.errors import BackendInitError, HoloDeckError, NotReadyError
from holodeck.system.startup import Startup

if TYPE_CHECKING:
    from holodeck.tools.toolbox import Toolbox

log = logging.getLogger(__name__)


class SharedBackend:
    """One task both initialises it and tears it down, as anyio's cancel scopes require."""

    def __init__(
        self,
        agent: Agent,
        startup: Startup,
        given: AgentBackend | None,
        toolbox: "Toolbox | None" = None,
    ) -> None:
        self._toolbox = toolbox
        self._agent = agent
        self._startup = startup
        self._given = given
        self._backend: AgentBackend | None = None
        self._error: HoloDeckError | None = None
        self._task: asyncio.Task[None] | None = None
        self._tried = asyncio.Event()
        self._closing = asyncio.Event()

    @property
    def started(self) -> AgentBackend | None:
        return self._backend

    def diagnostics(self) -> list[str]:
        if isinstance(self._backend, Diagnosable):
            return self._backend.diagnostics()
        return [str(self._error)] if self._error else []

    async def get(self) -> AgentBackend:
        """The started backend. A start that failed is tried again by the next call."""
        if self._backend is None and not self._closing.is_set():
            if self._task is None:
                self._tried = asyncio.Event()
                self._task = asyncio.create_task(self._hold(), name="holodeck-backend")
            await self._tried.wait()
        if self._backend is None:
            raise self._error or NotReadyError("The runtime is closed.")
        return self._backend

    async def close(self) -> None:
        self._closing.set()
        if task := self._task:
            if self._backend is None:
                task.cancel()
            await asyncio.wait([task])
        self._tried.set()

    async def _hold(self) -> None:
        try:
            self._backend, self._error = await self._start(), None
        except Exception as error:
            self._error, self._task = _as_start_error(error), None
            return
        finally:
            self._tried.set()
        backend = self._backend
        try:
            await self._closing.wait()
        finally:
            self._backend = None
            try:
                await backend.teardown()
            except Exception:
                log.exception("The backend failed to tear down.")

    async def _start(self) -> AgentBackend:
        if self._given is None:
            return await BackendSelector.create(self._agent, self._startup, toolbox=self._toolbox)
        await self._given.initialize()
        return self._given


def _as_start_error(error: Exception) -> HoloDeckError:
    if isinstance(error, HoloDeckError):
        return error
    wrapped = BackendInitError(f"The backend could not start. {type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped
