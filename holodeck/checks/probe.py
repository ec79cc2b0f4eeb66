"""One small turn on a real model, in which none of the agent's own tools can run."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any

import anyio
from msgspec.structs import replace

from holodeck.backends import AgentSession, BackendSelector, ModelReply
from holodeck.backends.checked.replies import UnfitReplyError
from holodeck.backends.models import Models
from holodeck.config.schema import Agent, Claude, Model, bare_agent
from holodeck.messages.errors import (
    BackendSessionError,
    BackendTimeoutError,
    HoloDeckError,
    MessageRejectedError,
    ProviderSetupError,
)
from holodeck.system.startup import Startup
from holodeck.tools.tool import Tool, ToolError
from holodeck.tools.toolbox import Toolbox

PROBE_TOOL = "get_code_word"
_MOST_ROUNDS = 4
_REFUSALS = (BackendSessionError, UnfitReplyError, MessageRejectedError, ProviderSetupError)
_NOT_WHOLE = {
    "length": "The reply was cut off at the limit of tokens. Raise model.max_tokens.",
    "refusal": "The model, or its provider's filter, refused a harmless message.",
}


class Probe:
    """Asks one model with the agent's settings, and with none of its instructions or fallbacks."""

    def __init__(self, agent: Agent, model: Model, startup: Startup) -> None:
        claude, allowed = agent.claude, agent.claude.allowed_tools
        self._startup = startup
        self._agent = replace(
            bare_agent(agent, replace(model, fallback=()), "Keep your answers short."),
            openai=replace(agent.openai, max_turns=_MOST_ROUNDS),
            # Built-in tools, subagents and the hooks of `setting_sources` stay off.
            claude=Claude(
                max_turns=_MOST_ROUNDS,
                effort=claude.effort,
                extended_thinking=claude.extended_thinking,
                allowed_tools=None if allowed is None else (*allowed, PROBE_TOOL),
                disallowed_tools=claude.disallowed_tools,
            ),
        )

    async def problem(
        self, tools: Sequence[Tool] | None = None, schema: dict[str, Any] | None = None
    ) -> str | None:
        """What went wrong in a turn, if anything. Raises if no smaller request would do better.

        Unless `tools` is None, they are offered beside a harmless one that the model must call.
        """
        called = False

        async def code_word(arguments: dict[str, Any]) -> str:
            nonlocal called
            called = True
            return "The code word is marigold."

        offered = [replace(tool, invoke=_decline, needs_approval=False) for tool in tools or ()]
        message = "Say hello."
        if tools is not None:
            parameters = {"type": "object", "properties": {}}
            offered.append(Tool(PROBE_TOOL, "Get the code word.", parameters, code_word))
            message = f"What is the code word? Call {PROBE_TOOL} to get it."
        if schema:
            message += " Then answer with short JSON in the required form, with made-up values."
        try:
            finish_reason = await self._turn(message, offered, schema)
        except BackendSessionError as error:
            if type(error) not in _REFUSALS or http_status(error) in (401, 403):
                raise
            if tools is None and not schema:
                raise
            return str(error)
        if finish_reason in _NOT_WHOLE:
            return _NOT_WHOLE[finish_reason]
        return None if called or tools is None else "It answered without calling the tool."

    async def _turn(self, message: str, tools: list[Tool], schema: dict[str, Any] | None) -> str:
        agent = replace(self._agent, response_format=schema)
        async with AsyncExitStack() as resources:
            toolbox = Toolbox(agent, self._startup, Models.started)
            await toolbox.open()
            resources.push_async_callback(_shielded, toolbox.close)
            toolbox.tools.update({tool.name: tool for tool in tools})
            backend = await BackendSelector.create(agent, self._startup, toolbox=toolbox)
            resources.push_async_callback(_shielded, backend.teardown)
            session = await backend.create_session()
            resources.push_async_callback(_shielded, session.close)
            return await _finish_reason(session, message, agent.execution.llm_timeout)


def http_status(error: HoloDeckError) -> int | None:
    """The status with which a provider refused, which every backend words in the same way."""
    found = re.match(r"\w+ answered (\d{3})\b", str(error))
    return int(found[1]) if found else None


async def _finish_reason(session: AgentSession, message: str, seconds: float) -> str:
    # Somebody is waiting, so a provider's wish for a pause does not extend this.
    with anyio.move_on_after(seconds):
        events = [event async for event in session.send_streaming(message)]
        reasons = [event.finish_reason for event in events if isinstance(event, ModelReply)]
        return reasons[-1] if reasons else "stop"
    raise BackendTimeoutError(
        f"No answer came within {seconds:g} s. If it needs longer, raise execution.llm_timeout."
    )


async def _decline(arguments: dict[str, Any]) -> str:
    raise ToolError(f"This tool is off for now. Only {PROBE_TOOL} works.")


async def _shielded(close: Callable[[], Awaitable[None]]) -> None:
    with anyio.CancelScope(shield=True):
        await close()
