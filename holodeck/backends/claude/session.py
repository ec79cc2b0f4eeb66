"""One conversation on one subprocess: starts it from the history, watches it and ends it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import anyio
from anyio import to_thread
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage

from holodeck.backends.claude import callbacks, scratch
from holodeck.backends.claude.approved import built_in
from holodeck.backends.claude.calls import Calls
from holodeck.backends.claude.options import prepare
from holodeck.backends.claude.permissions import SERVER, Permissions
from holodeck.backends.claude.process import Subprocess, command_line, crash
from holodeck.backends.claude.transcript import Entry, Transcript, is_results, spent, user_content
from holodeck.backends.claude.turn import Turn, over_budget
from holodeck.backends.protocols import (
    AgentSession,
    BackendEvent,
    SessionState,
    TurnContext,
    Verdict,
)
from holodeck.config import Agent, redact
from holodeck.messages.errors import BackendSessionError, BackendTimeoutError
from holodeck.messages.values import TokenUsage, ToolCall, ToolResult
from holodeck.tools.tool import Tool

logger = logging.getLogger(__name__)

_TICK = 0.25
"""How often a quiet subprocess is checked for life, in seconds."""
_GO_ON = "<system-reminder>\nGo on from here.\n</system-reminder>"
_ENDED = object()


class Session(AgentSession):
    """The subprocess starts with the first turn, because that brings the client's tools."""

    def __init__(self, agent: Agent, tools: Sequence[Tool], state: SessionState) -> None:
        self._agent, self._tools, self._state = agent, tools, state
        self._folder: Path | None = None
        self._process: Subprocess | None = None
        self._turn: Turn | None = None
        self._inbox: asyncio.Queue[object] = asyncio.Queue()
        self._connected = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._over = False
        # The CLI counts these over its whole life.
        self._cost, self._usage = 0.0, TokenUsage()

    async def send_streaming(
        self, message: str, turn: TurnContext | None = None
    ) -> AsyncIterator[BackendEvent]:
        if self._over:
            raise BackendSessionError("This Claude session has ended. Open another.")
        context = turn or TurnContext()
        results: dict[str, ToolResult] = {}
        try:
            if self._folder is None:
                self._folder = scratch.create()
                self._permissions = Permissions(self._agent, self._tools, context.client_tools)
            calls = Calls(self._permissions, context.gate, self._inbox.put_nowait)
            self._turn = Turn(self._agent, calls)
            for call in context.approved:
                verdict = await context.gate.admit(call)
                yield call
                results[call.id] = await self._run_approved(call, verdict, self._folder)
                await context.gate.settle(results[call.id])
                yield results[call.id]
            await self._ask(message, context, results, self._folder)
            async for event in self._follow(self._turn):
                yield event
        except BaseException:
            self._abort()
            raise
        finally:
            self._turn = None

    async def _run_approved(self, call: ToolCall, verdict: Verdict, folder: Path) -> ToolResult:
        name = self._permissions.wire_name(call.name)
        # The agent file may have changed while the call waited.
        objection = self._permissions.objection(name, call.arguments)
        if objection or verdict.action != "run":
            return ToolResult(call.id, objection or verdict.reason, is_error=True)
        tool = self._permissions.tools.get(name) or built_in(name, self._agent, folder)
        return await tool.run(call)

    async def _ask(
        self, message: str, context: TurnContext, results: Mapping[str, ToolResult], folder: Path
    ) -> None:
        content = user_content(message, context.files, context.context)
        if self._process is None:
            self._transcript = Transcript(self._agent, self._permissions)
            going_on = None if message or context.files else content
            options = await to_thread.run_sync(self._prepare, folder, results, going_on)
            self._process = await Subprocess.start(
                command_line(options), options.env, self._permissions.folder, folder
            )
            self._client = ClaudeSDKClient(options, self._process)
            self._spawn(self._listen())
            if "CLAUDE_CODE_RESUME_PROMPT" in options.env:
                return
        self._spawn(self._say(content or user_content(_GO_ON)))

    def _prepare(
        self, folder: Path, results: Mapping[str, ToolResult], going_on: list[Entry] | None
    ) -> ClaudeAgentOptions:
        """Lay out the subprocess's folder. `going_on` is the context of a turn with no message."""
        options = prepare(self._agent, self._permissions, folder)
        if (budget := self._agent.claude.max_budget_usd) is not None:
            options.max_budget_usd = budget - spent(self._state.history)
            if options.max_budget_usd <= 0:
                raise over_budget(self._agent)
        options.hooks = callbacks.hooks(self._calls)
        if self._permissions.tools or self._permissions.client_tools:
            options.mcp_servers = {SERVER: callbacks.tool_server(self._permissions, self._calls)}
        options.session_store = cast("Any", self._transcript)
        if entries := self._transcript.rebuild(self._state.history, results):
            # Only after results: the CLI would send a user's message again, expanding any `@path`.
            if going_on is not None and is_results(entries[-1]):
                # Given a message now, the CLI would first close the open turn with a made-up reply.
                options.env["CLAUDE_CODE_RESUME_INTERRUPTED_TURN"] = "1"
                options.env["CLAUDE_CODE_RESUME_PROMPT"] = _GO_ON
                entries[-1]["message"]["content"] += going_on
            self._transcript.write(entries, folder)
            options.resume = self._transcript.id
        return options

    async def _follow(self, turn: Turn) -> AsyncIterator[BackendEvent]:
        while turn.result is None:
            was_truncated = turn.truncated
            async for event in turn.read(await self._receive(turn)):
                if isinstance(event, TokenUsage):
                    self._usage += event
                yield event
            if turn.truncated and not was_truncated:
                self._spawn(self._client.interrupt())
        result, failure = turn.result, turn.failure(turn.result)
        if not failure and (answer := turn.answer(result)):
            yield answer
        if (unseen := self._unseen_usage(result)).total_tokens:
            self._usage += unseen
            yield unseen
        # The transcript of any other turn holds things that did not happen.
        ordinary = not (failure or turn.truncated or turn.calls.suspended)
        cost = max((result.total_cost_usd or 0) - self._cost, 0)
        self._cost += cost
        yield self._transcript.checkpoint(cost, turn.last_reply if ordinary else None)
        if failure:
            raise failure
        if turn.calls.suspended:
            self._abort()

    def _unseen_usage(self, result: ResultMessage) -> TokenUsage:
        """The tokens of requests whose streams we do not get: subagents' and compaction's."""
        prompt, completion = -self._usage.prompt_tokens, -self._usage.completion_tokens
        for used in (result.model_usage or {}).values():
            prompt += used["inputTokens"]
            prompt += used["cacheReadInputTokens"] + used["cacheCreationInputTokens"]
            completion += used["outputTokens"]
        prompt, completion = max(prompt, 0), max(completion, 0)
        return TokenUsage(prompt, completion, prompt + completion)

    async def _receive(self, turn: Turn) -> object:
        """The next message, unless the subprocess dies or freezes, or the model stays silent."""
        assert self._process  # noqa: S101
        silence, limit = 0.0, self._agent.execution.llm_timeout
        while True:
            message = None
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK):
                    message = await self._inbox.get()
            if message is _ENDED or (message is None and not self._process.is_ready()):
                if words := self._process.last_words():
                    logger.warning("The Claude subprocess said: %s", redact(self._agent, words))
                raise crash()
            if message is not None:
                return message
            silence += _TICK * turn.waits_for_model
            if silence >= limit:
                raise BackendTimeoutError(
                    f"The model was silent for {limit:g} s (execution.llm_timeout)."
                )

    def _calls(self) -> Calls:
        if self._turn is None:
            raise BackendSessionError("No turn is running.")
        return self._turn.calls

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Talk to the subprocess on the side, so that the turn notices when it stops answering."""

        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                logger.warning("The Claude SDK failed: %s", redact(self._agent, repr(error)))
                self._lose()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(finished)

    async def _listen(self) -> None:
        try:
            await self._client.connect()
            self._connected.set()
            async for message in self._client.receive_messages():
                self._inbox.put_nowait(message)
            self._lose()
        finally:
            await self._client.disconnect()

    async def _say(self, content: Sequence[Entry]) -> None:
        async def messages() -> AsyncIterator[Entry]:
            said = {"role": "user", "content": content}
            yield {"type": "user", "message": said, "parent_tool_use_id": None}

        await self._connected.wait()
        await self._client.query(messages())

    def _lose(self) -> None:
        self._inbox.put_nowait(_ENDED)
        if not self._over and self._turn is None and self._state.on_lost:
            self._state.on_lost()

    def _abort(self) -> None:
        self._over = True
        if self._process:
            self._process.kill()

    async def close(self) -> None:
        self._abort()
        folder, self._folder = self._folder, None
        for task in self._tasks:
            task.cancel()
        with anyio.CancelScope(shield=True):
            try:
                if self._process:
                    await self._process.close()
            finally:
                if folder:
                    ran_commands = self._agent.claude.bash.enabled
                    await to_thread.run_sync(
                        lambda: scratch.remove(folder, ran_commands=ran_commands)
                    )
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=1.5)
