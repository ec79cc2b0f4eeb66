"""Reads the SDK's messages of one turn as backend events."""

import json
from collections.abc import AsyncIterator, Mapping
from typing import Any

from claude_agent_sdk import (
    AssistantMessage,
    ResultMessage,
    StreamEvent,
    SystemMessage,
    ToolResultBlock,
    ToolUseBlock,
    UserMessage,
)

from holodeck.backends.claude.calls import STRUCTURED_OUTPUT, Calls, Request
from holodeck.backends.claude.options import DEFAULT_MAX_TURNS
from holodeck.backends.protocols import BackendEvent
from holodeck.config import Agent, redact
from holodeck.messages.errors import BackendSessionError
from holodeck.messages.values import TokenUsage, ToolResult, storable

_PROMPT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def over_budget(agent: Agent) -> BackendSessionError:
    return BackendSessionError(
        "This conversation has spent its budget "
        f"(claude.max_budget_usd is {agent.claude.max_budget_usd:g})."
    )


class Turn:
    def __init__(self, agent: Agent, calls: Calls) -> None:
        self._agent, self.calls = agent, calls
        self.result: ResultMessage | None = None
        self.last_reply: str | None = None
        """The transcript's id of the latest thing that the model said."""
        self.truncated = False
        """A reply reached `max_tokens`. That ends the turn, although the CLI would ask for more."""
        self._started = self._compacting = False
        self._error: str | None = None
        self._begin_reply({})

    def _begin_reply(self, usage: Mapping[str, Any]) -> None:
        self._usage = dict(usage)
        self._spoke = self._whole = False
        self._requests: dict[str, Request] = {}
        self._early_results: list[ToolResult] = []

    @property
    def waits_for_model(self) -> bool:
        return self._started and not self._compacting and not self.calls.running

    async def read(self, message: object) -> AsyncIterator[BackendEvent]:
        match message:
            case ResultMessage():
                self.result = message
            case _ if self.truncated:
                pass
            case StreamEvent(parent_tool_use_id=None):
                async for event in self._read_stream(message.event):
                    yield event
            case AssistantMessage(parent_tool_use_id=None):
                self._note_reply(message)
            case UserMessage(content=list() as blocks):
                for block in blocks:
                    if isinstance(block, ToolResultBlock):
                        async for event in self.read(_result(self._agent, block)):
                            yield event
            case ToolResult() if message.call_id in self._requests:
                # The CLI refuses a malformed call at once, while its reply is still streaming.
                self._early_results.append(message)
            case ToolResult():
                if await self.calls.settle(message):
                    yield message
            case Request():
                async for event in self.calls.admit(message):
                    yield event
            case SystemMessage(subtype="init"):
                self._started = True
            case SystemMessage(subtype="status"):
                self._compacting = message.data.get("status") == "compacting"

    async def _read_stream(self, event: Mapping[str, Any]) -> AsyncIterator[BackendEvent]:
        match event:
            case {"delta": {"type": "text_delta", "text": text}}:
                if text and not self._agent.response_format:
                    self._spoke = True
                    yield storable(text)
            case {"type": "message_start"}:
                self._refuse_broken_reply()
                self._error = None
                self._begin_reply(event["message"].get("usage") or {})
            case {"type": "message_delta"} if not self._error:
                self._whole = True
                usage = self._usage | {k: v for k, v in (event.get("usage") or {}).items() if v}
                prompt = sum(usage.get(name) or 0 for name in _PROMPT_TOKENS)
                completion = usage.get("output_tokens") or 0
                yield TokenUsage(prompt, completion, prompt + completion)
                stopped = event["delta"].get("stop_reason") == "max_tokens"
                self.truncated = stopped and self._spoke and not self._requests
                requests, self._requests = self._requests, {}
                for step in (*requests.values(), *self._early_results):
                    async for outcome in self.read(step):
                        yield outcome
            case {"type": "message_stop"}:
                self._refuse_broken_reply()

    def _refuse_broken_reply(self) -> None:
        # The CLI would ask again, and text that went out is never taken back.
        if not self._whole and (self._spoke or self._requests):
            reason = self._error or "The model's stream stopped before its reply was complete."
            raise BackendSessionError(redact(self._agent, reason), retriable=True)

    def _note_reply(self, message: AssistantMessage) -> None:
        if message.error:
            self._error = " ".join(getattr(block, "text", "") for block in message.content)
            return
        self.last_reply = message.uuid
        for block in message.content:
            if isinstance(block, ToolUseBlock) and block.name != STRUCTURED_OUTPUT:
                if block.id in self._requests:
                    raise BackendSessionError("The model gave two calls one id.", retriable=True)
                self._requests[block.id] = Request(block.id, block.name, block.input)

    def failure(self, result: ResultMessage) -> BackendSessionError | None:
        if self.truncated or self.calls.suspended:
            return None
        if result.subtype == "error_max_budget_usd":
            return over_budget(self._agent)
        if result.subtype == "error_max_turns":
            limit = self._agent.claude.max_turns or DEFAULT_MAX_TURNS
            return BackendSessionError(
                f"The model was still calling tools after {limit} rounds (claude.max_turns)."
            )
        if result.is_error:
            reason = "; ".join(result.errors or ()) or result.result or result.subtype
            status = result.api_error_status
            # With no status, the connection or the stream broke.
            passing = status in (408, 409, 429) or status >= 500 if status else None
            retriable = result.terminal_reason == "api_error" if passing is None else passing
            if status and str(status) not in reason:
                reason = f"anthropic answered {status}: {reason}"
            return BackendSessionError(redact(self._agent, reason), retriable=retriable)
        if self._agent.response_format and self.answer(result) is None:
            return BackendSessionError(
                "The model's reply does not fit response_format.", retriable=True
            )
        return None

    def answer(self, result: ResultMessage) -> str | None:
        """The JSON that `response_format` asked for."""
        if result.structured_output is None:
            return None
        return storable(json.dumps(result.structured_output, ensure_ascii=False))


def _result(agent: Agent, block: ToolResultBlock) -> ToolResult:
    content = block.content or ""
    if not isinstance(content, str):
        content = "\n".join(part.get("text", f"[{part['type']}]") for part in content)
    return ToolResult(block.tool_use_id, storable(redact(agent, content)), bool(block.is_error))
