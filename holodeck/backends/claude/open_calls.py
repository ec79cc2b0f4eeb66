"""Runs the calls that a history left without a result, before the model is asked to go on.

A resumed CLI cannot be told to run several calls from its transcript. `claude mcp serve` runs the
same Bash, Write and Edit on request, with no model and no credentials.
"""

import asyncio
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anyio import to_thread
from claude_agent_sdk import ClaudeAgentOptions
from mcp.types import LATEST_PROTOCOL_VERSION
from msgspec.structs import replace

from holodeck.backends.claude.calls import NOT_RUN, timed_out
from holodeck.backends.claude.folders import WRITERS
from holodeck.backends.claude.options import for_built_ins
from holodeck.backends.claude.permissions import Permissions
from holodeck.backends.claude.process import Subprocess, command_line, crash
from holodeck.backends.protocols import Gate
from holodeck.config import Agent, redact
from holodeck.messages.values import ToolCall, ToolResult
from holodeck.tools.tool import OutcomeUnknownError, Tool, ToolError

_HELLO = {
    "protocolVersion": LATEST_PROTOCOL_VERSION,
    "capabilities": {},
    "clientInfo": {"name": "holodeck", "version": "1"},
}


class OpenCalls:
    """Our tools run side by side. Built-ins run one after the other, as the CLI runs them."""

    def __init__(self, agent: Agent, permissions: Permissions, folder: Path, gate: Gate) -> None:
        self._agent, self._permissions, self._folder, self._gate = agent, permissions, folder, gate
        self.results: dict[str, ToolResult] = {}
        self.suspended = False

    async def run(self, calls: Sequence[ToolCall]) -> list[ToolCall | ToolResult]:
        """Take the calls through the gate, and give those that did not wait, then their results."""
        built_ins = [call for call in calls if call.name in self._permissions.built_ins]
        lanes = [[call] for call in calls if call not in built_ins] + [built_ins]
        tasks = [asyncio.create_task(self._run_in_order(lane)) for lane in lanes if lane]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        ran = [call for call in calls if call.id in self.results]
        return [*ran, *(self.results[call.id] for call in ran)]

    async def _run_in_order(self, calls: Sequence[ToolCall]) -> None:
        for call in calls:
            if result := await self._run_one(call):
                self.results[call.id] = result
            else:
                self.suspended = True

    async def _run_one(self, call: ToolCall) -> ToolResult | None:
        permissions = self._permissions
        name = permissions.wire_name(call.name)
        # The agent file may have changed while the call waited.
        objection = permissions.objection(name, call.arguments)
        needs = None if objection else permissions.needs(name)
        verdict = await self._gate.admit(call, needs, rerun=permissions.reruns(name))
        if verdict.action == "suspend":
            return None
        if objection or verdict.action == "deny":
            result = ToolResult(call.id, objection or verdict.reason, is_error=True)
        elif tool := permissions.tools.get(name):
            return await self._gate.run(lambda: tool.run(call))
        elif name in WRITERS:  # The others need a model, or are safe for it to make again.
            # Not through `gate.run`: a command ends with its session.
            result = await self._run_built_in(call)
        else:
            result = ToolResult(call.id, NOT_RUN, is_error=True)
        await self._gate.settle(result)
        return result

    async def _run_built_in(self, call: ToolCall) -> ToolResult:
        await self._permissions.folders.lay_out(call.name, call.id)
        result = await Tool(call.name, "", {}, lambda _: self._serve(call)).run(call)
        return replace(result, outcome_unknown=result.outcome_unknown or timed_out(result))

    async def _serve(self, call: ToolCall) -> str:
        agent, folder, permissions = self._agent, self._folder, self._permissions
        rules, variables = await to_thread.run_sync(for_built_ins, agent, permissions, folder, {})
        cli, folders = command_line(ClaudeAgentOptions())[0], permissions.folders
        command = [cli, "--setting-sources=", f"--settings={rules}", "mcp", "serve"]
        process = await Subprocess.start(command, variables, folders.start, folder)
        try:
            await _ask(process, "initialize", _HELLO)
            asked = {"name": call.name, "arguments": folders.located(call.name, call.arguments)}
            result = await _ask(process, "tools/call", asked)
        finally:
            await process.close()
        text = "\n".join(block.get("text", "") for block in result["content"])
        if result.get("isError"):
            raise ToolError(redact(agent, text))
        if call.name != "Bash":
            return f"The file {call.arguments['file_path']} has been written."
        output = json.loads(text)
        return redact(agent, "\n".join(filter(None, (output["stdout"], output["stderr"].strip()))))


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
            raise OutcomeUnknownError(f"{crash()} The call's outcome is unknown.")
    finally:
        answer.cancel()
    if "error" in message:
        raise ToolError(message["error"]["message"])
    return message["result"]
