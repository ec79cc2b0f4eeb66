"""The backends of an agent's model and of its fallbacks, and the sessions that they open."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from msgspec.structs import replace

from holodeck.backends.fallback import agents_in_order
from holodeck.backends.protocols import AgentBackend, AgentSession, SessionState
from holodeck.config import Agent
from holodeck.sessions.shared_backend import SharedBackend
from holodeck.system.startup import Startup

log = logging.getLogger(__name__)


class Models:
    """Model 0 is the agent's own. A fallback starts when first needed, and shares its tools."""

    def __init__(
        self, agent: Agent, startup: Startup, given: AgentBackend | None, window: int | None
    ) -> None:
        self._agents = agents_in_order(agent)
        self._startup = startup
        self._window = window
        self.main = SharedBackend(agent, startup, given)
        self._fallbacks: dict[int, SharedBackend] = {}
        self.holds_images = agent.model.provider != "anthropic"
        """Whether a session keeps its history's images in this process, rather than in its own."""
        # The cap on sessions counts subprocesses only where Claude is the agent's own model.
        self._claude_slots = asyncio.Semaphore(agent.claude.max_concurrent_sessions)

    @asynccontextmanager
    async def session(self, number: int, state: SessionState) -> AsyncIterator[AgentSession]:
        """A backend session, to be used and closed in the task that opened it."""
        agent = self._agents[number]
        slot: AbstractAsyncContextManager[object] = nullcontext()
        if number and agent.model.provider == "anthropic":
            slot = self._claude_slots
        async with slot:
            backend = await self._backend(number)
            session = await backend.create_session(replace(state, window=self._window))
            try:
                if agent.response_format:
                    from holodeck.backends.structured import checked

                    session = checked(session, agent.response_format)
                yield session
            finally:
                await _close(session)

    async def close(self) -> None:
        for backend in [*self._fallbacks.values(), self.main]:
            await backend.close()

    async def _backend(self, number: int) -> AgentBackend:
        main = await self.main.get()
        if not number:
            return main
        if number not in self._fallbacks:
            startup, toolbox = replace(self._startup, kernel=None), getattr(main, "toolbox", None)
            self._fallbacks[number] = SharedBackend(self._agents[number], startup, None, toolbox)
        return await self._fallbacks[number].get()


async def _close(session: AgentSession) -> None:
    try:
        await session.close()
    except Exception:
        log.exception("A backend session failed to close.")
