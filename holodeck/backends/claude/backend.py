"""What all of an agent's Claude sessions share: its tools, and the clean-up after a kill."""

from asyncio.subprocess import Process

from anyio import to_thread

from holodeck.backends.claude import scratch
from holodeck.backends.claude.permissions import Permissions, working_directory
from holodeck.backends.claude.process import require_cli
from holodeck.backends.claude.session import Session
from holodeck.backends.protocols import AgentBackend, AgentSession, Diagnosable, SessionState
from holodeck.backends.selector import BackendSelector
from holodeck.config import Agent, require_credentials
from holodeck.messages.errors import BackendInitError
from holodeck.system.startup import Startup
from holodeck.tools.toolbox import Toolbox


class Backend(AgentBackend, Diagnosable):
    def __init__(self, agent: Agent, startup: Startup, toolbox: Toolbox | None = None) -> None:
        self._agent = agent
        self.toolbox = toolbox or Toolbox(agent, startup, BackendSelector.create)
        self._janitor: Process | None = None
        self._initialised = False

    async def initialize(self) -> None:
        if self._initialised:
            return
        require_credentials(self._agent)
        if not (folder := working_directory(self._agent)).is_dir():
            raise BackendInitError(f"claude.working_directory is not a folder: {folder}")
        built_ins = Permissions(self._agent).built_ins
        await to_thread.run_sync(require_cli, self._agent)
        await to_thread.run_sync(scratch.sweep)
        await self.toolbox.open()
        if "Bash" in built_ins:
            self._janitor = await scratch.start_janitor()
        self._initialised = True

    async def create_session(self, state: SessionState | None = None) -> AgentSession:
        return Session(self._agent, [*self.toolbox.tools.values()], state or SessionState())

    def diagnostics(self) -> list[str]:
        return self.toolbox.diagnostics()

    async def teardown(self) -> None:
        self._initialised = False
        if self._janitor and self._janitor.returncode is None:
            self._janitor.kill()
            await self._janitor.wait()
        await self.toolbox.close()
