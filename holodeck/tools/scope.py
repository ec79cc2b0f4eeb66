"""How a running tool learns whose call it serves. Backends have no part in it."""

import uuid
from contextvars import ContextVar
from typing import Protocol

from holodeck import workspaces
from holodeck.config.schema import AgentTool, Model
from holodeck.messages.callers import ToolContext, revised
from holodeck.messages.values import File, TokenUsage
from holodeck.tools.output import Output


class TurnScope(Protocol):
    """What a turn offers the tools that run in it."""

    @property
    def token(self) -> str | None:
        """The caller's own token, if they brought one and this process still has it."""

    @property
    def first_turn_id(self) -> str:
        """Names the conversation. Unlike the session's id, it is new after a clear or a delete."""

    def context(self, call_id: str) -> ToolContext: ...

    async def spend(self, model: Model, usage: TokenUsage) -> None:
        """Charge the turn for a model request of a tool's."""

    def report(self, call_id: str, progress: float, total: float | None, message: str) -> None:
        """Tell the turn's listeners how far a call has come."""

    async def call_agent(self, tool: AgentTool, call_id: str, message: str) -> str | Output:
        """Delegate to an agent of the team, or hand the conversation over to it."""


class _NoRuntime:
    """The scope of a backend that is used alone."""

    token = None
    first_turn_id = ""

    def context(self, call_id: str) -> ToolContext:
        return ToolContext("default", (), {}, "", "", call_id, str(uuid.uuid4()))

    async def spend(self, model: Model, usage: TokenUsage) -> None:
        pass

    def report(self, call_id: str, progress: float, total: float | None, message: str) -> None:
        pass

    async def call_agent(self, tool: AgentTool, call_id: str, message: str) -> str | Output:
        raise RuntimeError("Only a Runtime's sessions can call another agent.")


turn_scope: ContextVar[TurnScope] = ContextVar("turn_scope", default=_NoRuntime())  # noqa: B039
running_call: ContextVar[str] = ContextVar("running_call", default="")


def give(file: File, *, keep: bool = True) -> str:
    """Give the user a file with this task's call. Returns its name. See `Workspace.give`."""
    workspace = workspaces.current()
    return workspace.give(running_call.get(), file, keep=keep) if workspace else file.name


def tool_context() -> ToolContext:
    """That of the call which this task is running."""
    context = turn_scope.get().context(running_call.get())
    # A call that a plugin's code makes has no id, from which a key of its own could follow.
    return context if context.call_id else revised(context, idempotency_key=str(uuid.uuid4()))
