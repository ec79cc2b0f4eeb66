"""Keeps one MCP server running for all sessions, and offers its tools.

One task connects and disconnects, as the `mcp` package demands. Calls come from any task. A call
that the server may have begun is never sent again.
"""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio
import httpx
from mcp import types

from holodeck.config import Agent, redact
from holodeck.config.programs import server_command
from holodeck.config.schema import McpTool
from holodeck.messages.errors import BackendInitError
from holodeck.tools.mcp.connection import Connection, NotDeliveredError
from holodeck.tools.mcp.results import output_of
from holodeck.tools.mcp.transport import LastWords, connect
from holodeck.tools.progress import progress_reporter
from holodeck.tools.tool import Output, Tool, ToolError

logger = logging.getLogger(__name__)

MAX_INSTRUCTION_CHARACTERS = 10_000
_START_TIMEOUT = 60
_RELIST_TIMEOUT = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_GRACE = 2.5
"""Seconds in which a server may end by itself, and then on SIGTERM, before it is killed."""


class McpServer:
    """A server that is kept running. It starts as it is made, and `close` must be awaited."""

    def __init__(self, config: McpTool, agent: Agent) -> None:
        if config.transport == "stdio":
            server_command(config, agent)
        self.problem: str | None = None
        """Why the server is down, while it is."""
        self.instructions = ""
        """What the server asks the model to know, under a heading that names it."""
        self.revision = 0
        """Goes up whenever `tools` may give something new."""
        self._is_stale = False
        self._config = config
        self._agent = agent
        self._listed: list[types.Tool] | None = None
        self._refusal = ""
        """Why the first start failed."""
        self._connection: Connection | None = None
        self._attempted = asyncio.Event()
        """Set, and replaced, as each attempt to connect ends."""
        self._wanted = asyncio.Event()
        self._closing = False
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._supervise(), context=contextvars.Context())

    async def tools(self) -> list[Tool]:
        """The tools that the server has now. Raises `BackendInitError` if it cannot start."""
        if self._listed is None and not self._refusal:
            await self._attempted.wait()
        elif self._is_stale and self._connection:
            await self._list_again(self._connection)
        if self._listed is None:
            raise BackendInitError(self._refusal)
        return [
            Tool(
                tool.name,
                tool.description or self._config.description,
                tool.inputSchema,
                partial(self._invoke, tool.name),
            )
            for tool in self._listed
        ]

    async def close(self) -> None:
        self._closing = True
        if self._connection:
            self._connection.lose("it was closed")
        else:
            self._scope.cancel()
        await asyncio.wait([self._task])
        self._attempted.set()

    def _mark_stale(self) -> None:
        self._is_stale = True
        self.revision += 1

    async def _list_again(self, connection: Connection) -> None:
        """If that fails, the old list stands, and the next turn asks again."""
        revision = self.revision
        try:
            with anyio.fail_after(_RELIST_TIMEOUT):
                self._listed = await connection.list_tools()
            self._is_stale = self.revision != revision
        except Exception as error:
            logger.warning("%s", self._sentence("did not list its changed tools", _cause(error)))
            self._mark_stale()

    async def _invoke(self, tool: str, arguments: dict[str, Any]) -> Output:
        report = progress_reporter(self._agent)
        try:
            result = await (await self._connected()).call(tool, arguments, report)
        except NotDeliveredError:
            result = await (await self._connected()).call(tool, arguments, report)
        return await output_of(result)

    async def _connected(self) -> Connection:
        if not self._closing and (self._connection is None or self._connection.lost.done()):
            self._wanted.set()
            await self._attempted.wait()
        if self._connection is None or self._connection.lost.done():
            raise ToolError(self.problem or f"The MCP server {self._config.name} has stopped.")
        return self._connection

    async def _supervise(self) -> None:
        pause = _FIRST_PAUSE
        with self._scope:
            while not self._closing:
                began = time.monotonic()
                await self._live()
                if self._closing or self._listed is None:
                    return
                if time.monotonic() - began > _LONGEST_PAUSE:
                    pause = _FIRST_PAUSE
                with anyio.move_on_after(pause):
                    await self._wanted.wait()
                pause = min(2 * pause, _LONGEST_PAUSE)

    async def _live(self) -> None:
        """One life of the server, from its start to its loss."""
        connection = Connection(self._config.name, self._config.request_timeout, self._mark_stale)
        last_words = LastWords()

        def mark_down(lost: asyncio.Future[str]) -> None:
            if self._connection is connection:  # Later, `_report` knows the reason better.
                self.problem = self._sentence("is down", lost.result())

        def greeted(tools: list[types.Tool]) -> None:
            if self._listed not in (None, tools):
                self.revision += 1
            self._listed, self.instructions = tools, self._headed(connection.instructions)
            self._connection, self.problem = connection, None
            connection.lost.add_done_callback(mark_down)
            self._end_attempt()

        try:
            reason = await hold_open(connection, self._config, self._agent, last_words, greeted)
        finally:
            started, self._connection = self._connection is not None, None
        if not self._closing:
            await self._report(started, reason, last_words)

    async def _report(self, started: bool, reason: str, last_words: LastWords) -> None:
        # Health shows the problem to any client, so the server's own words are kept out of it.
        self.problem = self._sentence("is down" if started else "did not start", reason)
        if words := redact(self._agent, await last_words.text())[-1000:]:
            reason += f". It last wrote:\n{words}"
        if started:
            logger.warning("%s", self._sentence("stopped, and is being restarted", reason))
            return
        if self._listed is None:
            self._refusal = self._sentence("did not start", reason)
        self._end_attempt()

    def _headed(self, instructions: str) -> str:
        if len(instructions) > MAX_INSTRUCTION_CHARACTERS:
            instructions = f"{instructions[:MAX_INSTRUCTION_CHARACTERS]}\n[the rest was cut]"
        heading = f"The MCP server {self._config.name} says of its tools:"
        return instructions and f"{heading}\n{instructions}"

    def _sentence(self, state: str, reason: str) -> str:
        return redact(self._agent, f"The MCP server {self._config.name} {state}: {reason}")

    def _end_attempt(self) -> None:
        self._wanted.clear()
        self._attempted.set()
        self._attempted = asyncio.Event()


async def hold_open(
    connection: Connection,
    config: McpTool,
    agent: Agent,
    last_words: LastWords,
    greeted: Callable[[list[types.Tool]], None],
) -> str:
    """Connect, hand the server's tools to `greeted`, and stay until the loss. Gives its reason."""
    timeout = config.timeout or _START_TIMEOUT
    reason = f"it did not answer for {timeout:g} s"
    try:
        with anyio.move_on_after(timeout) as limit:
            async with connect(config, agent, last_words) as streams, connection.over(streams):
                greeted(await connection.greet())
                limit.deadline = math.inf
                reason = await asyncio.shield(connection.lost)
                limit.deadline = anyio.current_time() + _GRACE
    except Exception as error:
        reason = _cause(error)
    finally:
        connection.lose(reason)
    return reason


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, httpx.HTTPStatusError):
        status = error.response.status_code
        advice = "`headers`" if status in (401, 403) else "`url` and `transport`"
        return f"it answered HTTP {status}. Check its {advice}"
    if isinstance(error, httpx.ConnectError):
        return f"{error.request.url.netloc.decode()} cannot be reached ({error})"
    if str(error) == "Session terminated":
        return "it answered HTTP 404. Check its `url` and `transport`"
    return str(error) or type(error).__name__
