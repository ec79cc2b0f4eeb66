"""What an agent's Semantic Kernel sessions share: its tools, its client and any local engine."""

from contextlib import AsyncExitStack
from importlib import import_module

from anyio import to_thread

from holodeck.backends.protocols import AgentBackend, SessionState
from holodeck.backends.selector import BackendSelector
from holodeck.backends.semantic_kernel.completions import Completions
from holodeck.backends.semantic_kernel.session import Session
from holodeck.config import Agent, require_credentials
from holodeck.messages.errors import BackendInitError
from holodeck.providers import openai_client
from holodeck.system.startup import Startup
from holodeck.tools.toolbox import Toolbox


class Backend(AgentBackend):
    def __init__(self, agent: Agent, startup: Startup, toolbox: Toolbox | None = None) -> None:
        self._agent = agent
        self._startup = startup
        self.toolbox = toolbox or Toolbox(agent, startup, BackendSelector.create)
        self._resources = AsyncExitStack()
        self._completions: Completions | None = None

    async def initialize(self) -> None:
        if self._completions:
            return
        agent, model = self._agent, self._agent.model
        require_credentials(agent)
        async with AsyncExitStack() as resources:
            await self.toolbox.open()
            resources.push_async_callback(self.toolbox.close)
            if model.provider == "local":
                local = await to_thread.run_sync(import_module, "holodeck.providers.local")
                model = await resources.enter_async_context(
                    local.serve(model, agent, self._startup)
                )
            # Making a client reads the system's certificates.
            client = await to_thread.run_sync(openai_client.connect, model, agent)
            resources.push_async_callback(client.close)
            self._completions = Completions(client, model, agent, self.toolbox.tools)
            self._resources = resources.pop_all()

    async def create_session(self, state: SessionState | None = None) -> Session:
        if not self._completions:
            raise BackendInitError("The backend is not initialised.")
        return Session(self._completions, self._agent.openai.max_turns, state or SessionState())

    def diagnostics(self) -> list[str]:
        return self.toolbox.diagnostics()

    async def teardown(self) -> None:
        self._completions = None
        await self._resources.aclose()
