"""Holds each of a turn's tool calls at the gate, and the next model request for their results.

The CLI asks through hooks and MCP requests, in tasks of the SDK and at times before the reply is
whole. Those only wait here. The turn's own task speaks to the gate, so that order is kept.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from holodeck.backends.claude.permissions import PREFIX, Permissions
from holodeck.backends.protocols import Gate, Verdict
from holodeck.messages.values import ToolCall, ToolResult

STRUCTURED_OUTPUT = "StructuredOutput"
"""The CLI's way to take a `response_format` reply. It is the answer, not a call."""


class Request(NamedTuple):
    """A call as the CLI has it, under its wire name."""

    id: str
    name: str
    arguments: dict[str, Any]
    subagent: str | None = None

    def plain(self) -> ToolCall:
        return ToolCall(self.id, self.name.removeprefix(PREFIX), self.arguments)


@dataclass
class _Progress:
    verdict: Verdict | None = None
    request: Request | None = None
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Calls:
    def __init__(
        self, permissions: Permissions, gate: Gate, post: Callable[[Request | ToolResult], None]
    ) -> None:
        self._permissions, self._gate, self._post = permissions, gate, post
        self._progress: defaultdict[str, _Progress] = defaultdict(_Progress)
        self.running: set[str] = set()
        self.suspended = False

    async def admit(self, request: Request) -> AsyncIterator[ToolCall | ToolResult]:
        objection = self._permissions.objection(request.name, request.arguments, request.subagent)
        needs = None if objection else self._permissions.needs(request.name)
        verdict = await self._gate.admit(request.plain(), needs)
        if objection:
            verdict = Verdict("deny", objection)
        progress = self._progress[request.id]
        if verdict.action == "suspend":
            self.suspended = True
            progress.over.set()
        else:
            self.running.add(request.id)
            yield request.plain()
        if verdict.action == "deny":
            yield (denial := ToolResult(request.id, verdict.reason, is_error=True))
            await self.settle(denial)
        progress.request, progress.verdict = request, verdict
        progress.decided.set()

    async def settle(self, result: ToolResult) -> bool:
        """Record the result, and say whether it was news."""
        if news := result.call_id in self.running:
            self.running.remove(result.call_id)
            await self._gate.settle(result)
        self._progress[result.call_id].over.set()
        return news

    # The rest is called from the SDK's tasks.

    async def refusal(self, request: Request) -> str | None:
        """Why the CLI must not go ahead with a call, once that is known."""
        if request.name == STRUCTURED_OUTPUT:
            return None
        if request.subagent is not None:
            self._post(request)
        progress = self._progress[request.id]
        await progress.decided.wait()
        if request.name.startswith(PREFIX):
            return None  # `run` refuses it, and can do so in our own words
        # An earlier call of the same reply may have made a link.
        return self._reason(progress, request.name) or self._permissions.objection(
            request.name, request.arguments, request.subagent
        )

    async def run(self, call_id: str, name: str) -> ToolResult:
        """Run a tool of ours, once, with the arguments that the gate saw."""
        progress = self._progress[call_id]
        if (reason := self._reason(progress, name)) or not progress.request:
            return ToolResult(call_id, reason or "", is_error=True)
        progress.verdict = Verdict("deny", "This call has run already.")
        result = await self._permissions.tools[name].run(progress.request.plain())
        self._post(result)
        return result

    async def finish(self, batch: Sequence[Mapping[str, Any]]) -> None:
        """Wait until the journal has the results of one reply's calls."""
        for call in batch:
            await self._progress[call["tool_use_id"]].over.wait()
            del self._progress[call["tool_use_id"]]

    @staticmethod
    def _reason(progress: _Progress, name: str) -> str | None:
        if not (progress.verdict and progress.request and progress.request.name == name):
            return "Denied: this call did not pass the gate."
        if progress.verdict.action == "run":
            return None
        return progress.verdict.reason or "This call waits for an answer."
