"""Loads what a workflow's runs share: its function and its tools."""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from holodeck.backends.models import Models
from holodeck.backends.protocols import (
    AgentBackend,
    AgentSession,
    BackendEvent,
    SessionState,
    TurnContext,
)
from holodeck.config import Agent, redact
from holodeck.config.secrets import masker
from holodeck.messages.errors import BackendSessionError, ConfigError
from holodeck.system.startup import Startup
from holodeck.tools.function.imports import AgentCode
from holodeck.tools.function.tool import find_function
from holodeck.tools.threads import in_daemon_thread
from holodeck.tools.toolbox import Toolbox
from holodeck.workflows import values


class Program:
    """A workflow's function, and the type of its input. Making one imports it, which blocks."""

    def __init__(self, agent: Agent, code: AgentCode) -> None:
        assert agent.workflow  # noqa: S101
        self.file, name = agent.workflow.file, agent.workflow.function
        try:
            self._function = function = find_function(self.file, name, code)
            parameters = [*inspect.signature(function).parameters.values()]
            needed = [each for each in parameters[2:] if each.default is each.empty]
            if not (inspect.iscoroutinefunction(function) and parameters) or needed:
                raise ConfigError(f"{name} must be like `async def {name}(flow, message)`.")
            self._takes_input = len(parameters) > 1
            self.input: Any = str
            if self._takes_input and (kind := parameters[1].annotation) is not parameters[1].empty:
                self.input = values.evaluated(kind, values.names_around(function))
            self.schema = None if self.input is str else values.schema_of(self.input)
            """That of the JSON which it takes, unless it takes any text."""
        except (ConfigError, NameError, TypeError) as error:
            raise ConfigError(redact(agent, f"workflow: {error}")) from None

    def bound(self, message: str) -> Callable[[object], Coroutine[Any, Any, Any]]:
        """Raises `InvalidRequestError` if the message does not fit."""
        given = [values.read_input(message, self.input)] if self._takes_input else []
        return lambda flow: self._function(flow, *given)


class Backend(AgentBackend, AgentSession):
    """It is its own session, and an idle one: `Workflows` runs the function, with the journal."""

    program: Program

    def __init__(self, agent: Agent, startup: Startup, toolbox: Toolbox | None = None) -> None:
        self._agent = agent
        self.mask = masker(agent)
        self.toolbox = toolbox or Toolbox(agent, startup, Models.started)

    async def initialize(self) -> None:
        await self.toolbox.open()
        try:
            self.program = await in_daemon_thread(lambda: Program(self._agent, self.toolbox.code))
        except BaseException:
            await self.toolbox.close()
            raise

    async def create_session(self, state: SessionState | None = None) -> AgentSession:
        await self.toolbox.refresh()
        return self

    def send_streaming(
        self, message: str, turn: TurnContext | None = None
    ) -> AsyncIterator[BackendEvent]:
        raise BackendSessionError(
            f"{self._agent.name} is a workflow. It runs only in a Runtime, and only runs that "
            "began as its own."
        )

    def diagnostics(self) -> list[str]:
        return self.toolbox.diagnostics()

    async def teardown(self) -> None:
        await self.toolbox.close()
