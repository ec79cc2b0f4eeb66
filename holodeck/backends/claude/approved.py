"""Runs a built-in call that a person approved after its subprocess had gone.

A resumed CLI cannot be told to run several calls from its transcript. `claude mcp serve` runs the
same Bash, Write and Edit on request, with no model and no credentials.
"""

import asyncio
import json
from pathlib import Path
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions
from mcp.types import LATEST_PROTOCOL_VERSION

from holodeck.backends.claude.environment import environment
from holodeck.backends.claude.permissions import working_directory
from holodeck.backends.claude.process import Subprocess, command_line, crash
from holodeck.config import Agent, redact
from holodeck.tools.tool import Tool, ToolError

_HELLO = {
    "protocolVersion": LATEST_PROTOCOL_VERSION,
    "capabilities": {},
    "clientInfo": {"name": "holodeck", "version": "1"},
}


def built_in(name: str, agent: Agent, folder: Path) -> Tool:
    async def invoke(arguments: dict[str, Any]) -> str:
        command = [command_line(ClaudeAgentOptions())[0], "--setting-sources=", "mcp", "serve"]
        process = await Subprocess.start(
            command, environment(agent, folder), working_directory(agent), folder
        )
        try:
            await _ask(process, "initialize", _HELLO)
            result = await _ask(process, "tools/call", {"name": name, "arguments": arguments})
        finally:
            await process.close()
        text = "\n".join(block.get("text", "") for block in result["content"])
        if result.get("isError"):
            raise ToolError(redact(agent, text))
        if name != "Bash":
            return f"The file {arguments['file_path']} has been written."
        output = json.loads(text)
        return redact(agent, "\n".join(filter(None, (output["stdout"], output["stderr"].strip()))))

    return Tool(name, "", {}, invoke)


async def _ask(process: Subprocess, method: str, parameters: dict[str, Any]) -> Any:
    async def exchange() -> dict[str, Any] | None:
        request = {"jsonrpc": "2.0", "id": method, "method": method, "params": parameters}
        await process.write(json.dumps(request) + "\n")
        async for message in process.read_messages():
            if message.get("id") == method:
                return message
        return None

    answer = asyncio.create_task(exchange())
    try:
        while not answer.done() and process.is_ready():
            await asyncio.wait([answer], timeout=0.25)
        if not (answer.done() and (message := answer.result())):
            raise ToolError(f"{crash()} The call's outcome is unknown.")
    finally:
        answer.cancel()
    if "error" in message:
        raise ToolError(message["error"]["message"])
    return message["result"]
