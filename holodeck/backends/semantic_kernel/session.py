"""One conversation's memory, and each turn's exchange with the model and the tools."""

import asyncio
import math
import secrets
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Raw

from holodeck.backends.protocols import AgentSession, BackendEvent, SessionState, TurnContext
from holodeck.backends.semantic_kernel import request
from holodeck.backends.semantic_kernel.completions import Completions, ContextOverflowError
from holodeck.backends.semantic_kernel.connector import tool_loop
from holodeck.backends.semantic_kernel.stream import RawCall, ReplyReader
from holodeck.messages.errors import BackendSessionError
from holodeck.messages.values import Need, ToolCall, ToolResult

_LONGEST_CALL_ID = 40  # OpenAI's limit.


@dataclass(slots=True)
class _Memory:
    turns: list[list[Raw]] = field(default_factory=list)
    """Each begins with a user's message, so that dropping one parts no call from its result."""
    call_ids: set[str] = field(default_factory=set)

    def forget_oldest(self) -> bool:
        """Drop a quarter of the earlier turns, if there are any."""
        count = math.ceil((len(self.turns) - 1) / 4)
        del self.turns[:count]
        return count > 0


class Session(AgentSession):
    def __init__(self, completions: Completions, max_rounds: int, state: SessionState) -> None:
        self._completions = completions
        self._max_rounds = max_rounds
        self._window = state.window
        self._memory = memory = _Memory()
        for message in (message for turn in state.history for message in turn.messages):
            if message.role == "user" or not memory.turns:
                memory.turns.append([])
            memory.turns[-1] += request.past(message)
            memory.call_ids.update(call.id for call in message.tool_calls)

    def send_streaming(
        self, message: str, turn: TurnContext | None = None
    ) -> AsyncGenerator[BackendEvent, None]:
        turn, turns = turn or TurnContext(), self._memory.turns
        with_context = None
        if message or turn.files or not turns:
            turns.append([request.user(message, turn.files)])
            if turn.context:
                with_context = request.user(message, turn.files, turn.context)
        if self._window:
            del turns[: -self._window]
        exchange = _Exchange(self._completions, self._memory, turn, self._max_rounds, with_context)
        return tool_loop(exchange, self._completions.model.name, self._max_rounds + 1)


class _Exchange:
    def __init__(
        self,
        completions: Completions,
        memory: _Memory,
        turn: TurnContext,
        max_rounds: int,
        with_context: Raw | None,
    ) -> None:
        self._completions = completions
        self._memory = memory
        self._turn = turn
        self._max_rounds = max_rounds
        self._with_context = with_context
        self._client_tools = {
            tool.name: tool
            for tool in turn.client_tools
            if tool.name not in completions.tools and tool.name not in completions.forbidden
        }
        self.calls: Sequence[ToolCall] = turn.approved
        self._malformed: dict[str, str] = {}
        self._results: dict[str, ToolResult] = {}

    async def ask_model(self, tool_rounds: int) -> AsyncGenerator[BackendEvent, None]:
        if tool_rounds == 0 and self.calls:
            await asyncio.gather(*(self.run_call(call.id) for call in self.calls))
        for call in self.calls:
            yield call
            yield (result := self._results.pop(call.id))
            self._memory.turns[-1].append(request.result(call.id, result.content))
        while True:
            reply = ReplyReader()
            stream = self._completions.stream(
                self._messages(), [*self._client_tools.values()], reply
            )
            try:
                async with aclosing(stream):
                    async for text in stream:
                        yield text
                break
            except ContextOverflowError:
                if reply.text or not self._memory.forget_oldest():
                    raise
        yield reply.usage
        if reply.calls and tool_rounds >= self._max_rounds:
            raise BackendSessionError(
                f"The model was still calling tools after {self._max_rounds} rounds, which is the "
                "limit of openai.max_turns."
            )
        self.calls = [self._parsed(call) for call in reply.calls]
        if reply.text or self.calls:
            self._memory.turns[-1].append(request.assistant("".join(reply.text), self.calls))

    async def run_call(self, call_id: str) -> ToolResult | None:
        call = next(call for call in self.calls if call.id == call_id)
        tool, refusal = self._completions.tools.get(call.name), self._refusal(call)
        needs: Need | None = None
        if not refusal:
            needs = "client" if tool is None else "approval" if tool.needs_approval else None
        verdict = await self._turn.gate.admit(call, needs)
        if verdict.action == "suspend":
            return None
        if verdict.action == "run" and tool and not refusal:
            result = await tool.run(call)
        else:
            result = ToolResult(call.id, refusal or verdict.reason, is_error=True)
        await self._turn.gate.settle(result)
        self._results[call.id] = result
        return result

    def _messages(self) -> list[Raw]:
        *earlier, current = self._memory.turns
        messages = [message for turn in earlier for message in turn]
        if self._with_context:
            return [*messages, self._with_context, *current[1:]]
        if self._turn.context:  # The turn goes on from answers, with no message to carry it.
            messages.append(request.user("", (), self._turn.context))
        return messages + current

    def _refusal(self, call: ToolCall) -> str | None:
        if call.name in self._completions.forbidden:
            return f"Denied: the agent's disallowed_tools forbids {call.name}."
        if call.name not in self._completions.tools and call.name not in self._client_tools:
            names = ", ".join([*self._completions.tools, *self._client_tools]) or "none"
            return f"There is no tool named {call.name}. The tools are: {names}."
        return self._malformed.get(call.id)

    def _parsed(self, raw: RawCall) -> ToolCall:
        call_id = raw.id
        if not call_id or call_id in self._memory.call_ids or len(call_id) > _LONGEST_CALL_ID:
            call_id = f"call_{secrets.token_hex(12)}"
        self._memory.call_ids.add(call_id)
        text = "".join(raw.arguments).strip() or "{}"
        try:
            arguments = msgspec.json.decode(text, type=dict[str, Any] | None) or {}
        except (ValueError, RecursionError) as error:
            arguments = {}
            self._malformed[call_id] = (
                f"The arguments are not a JSON object ({error}): {text[:500]}"
            )
        return ToolCall(call_id, raw.name or "unnamed", arguments)
