"""The one shape of a tool, and the one way in which a backend runs it."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import anyio
from msgspec import Struct

from holodeck.config import Agent
from holodeck.messages.exchange import ExecutionResult
from holodeck.messages.values import ToolCall, ToolResult, storable
from holodeck.system.startup import Startup

MAX_RESULT_CHARACTERS = 50_000


class ToolError(Exception):
    """A tool's own account of why it failed, which the model gets as it is."""


class OneShotModel(Protocol):
    """As much of a backend as a tool needs."""

    async def invoke_once(self, message: str) -> ExecutionResult: ...

    async def teardown(self) -> None: ...


OpenModel = Callable[[Agent, Startup], Awaitable[OneShotModel]]


class Tool(Struct, frozen=True):
    name: str
    """Unique in its agent, and a name that every provider accepts."""
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of the arguments."""
    invoke: Callable[[dict[str, Any]], Awaitable[str]]
    needs_approval: bool = False
    timeout: float | None = None
    aliases: frozenset[str] = frozenset()
    """Other names by which an agent file may allow or forbid it, such as `mcp__SERVER__TOOL`."""
    is_retrieval: bool = False
    """Whether its results are a test case's retrieval context."""
    rerun: bool = False
    """Whether a call that a crash cut off runs again."""

    async def run(self, call: ToolCall) -> ToolResult:
        """The call's bounded result. A failure is a result too, so that the turn goes on."""
        try:
            with anyio.move_on_after(self.timeout):
                return ToolResult(call.id, _bounded(await self.invoke(call.arguments)))
            reason = f"{self.name} timed out after {self.timeout:g} s. Its outcome is unknown."
        except ToolError as error:
            reason = str(error)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
        return ToolResult(call.id, _bounded(reason), is_error=True)


def _bounded(text: str) -> str:
    if (excess := len(text) - MAX_RESULT_CHARACTERS) > 0:
        text = f"{text[:MAX_RESULT_CHARACTERS]}\n[{excess:,} more characters were cut]"
    return storable(text)
