"""Prompt tools: a template that is filled with the arguments and sent to a model."""

import json
import re
from contextlib import AsyncExitStack
from typing import Any

from holodeck.backends.selector import BackendSelector
from holodeck.config import Agent
from holodeck.config.schema import PromptTool, bare_agent
from holodeck.errors import BackendError
from holodeck.startup import Startup
from holodeck.tools.arguments import checker, declared_schema
from holodeck.tools.tool import Tool, ToolError

_SLOT = re.compile(r"\{\{\s*\$?([\w-]+)\s*\}\}")
_INSTRUCTIONS = "Do what the message asks, and reply with the result alone."


def schema_of(config: PromptTool) -> dict[str, Any]:
    """A slot that `parameters` leaves out is a required string."""
    slots = {name: {"type": "string"} for name in _SLOT.findall(config.template)}
    return declared_schema(config.name, slots | config.parameters)


async def open_tool(
    config: PromptTool, agent: Agent, startup: Startup, exit_stack: AsyncExitStack
) -> Tool:
    schema = schema_of(config)
    check = checker(schema)
    plain = bare_agent(agent, config.model or agent.model, _INSTRUCTIONS)
    backend = await BackendSelector.create(plain, startup)
    exit_stack.push_async_callback(backend.teardown)

    async def invoke(arguments: dict[str, Any]) -> str:
        values = check(arguments)
        # One pass, so that an argument which holds `{{...}}` stays text.
        message = _SLOT.sub(lambda slot: _as_text(values.get(slot[1], "")), config.template)
        try:
            return (await backend.invoke_once(message)).response
        except BackendError as error:
            raise ToolError(f"The tool's model failed: {error}") from None

    return Tool(config.name, config.description, schema, invoke)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
