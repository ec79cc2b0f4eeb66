"""Opens the message streams to an MCP server, over stdio, streamable HTTP or SSE."""

import os
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
from anyio import to_thread
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from holodeck.config import Agent
from holodeck.config.programs import server_command, server_environment
from holodeck.config.schema import McpTool
from holodeck.system.subprocesses import die_with_parent
from holodeck.tools.http_client import silenced
from holodeck.tools.mcp.messages import Streams
from holodeck.tools.mcp.stdio import run_server
from holodeck.tools.oauth.bearer import bearer_for


class LastWords:
    """The end of what a server wrote to its standard error."""

    def __init__(self) -> None:
        self._tail = b""
        self._reader: threading.Thread | None = None

    def listen(self) -> int:
        """A file descriptor for the server to write to."""
        source, sink = os.pipe()
        self._reader = threading.Thread(target=self._drain, args=(source,), daemon=True)
        self._reader.start()
        return sink

    async def text(self) -> str:
        if self._reader:
            await to_thread.run_sync(self._reader.join, 1)
        return self._tail.decode(errors="replace").strip()

    def _drain(self, source: int) -> None:
        while chunk := os.read(source, 1 << 16):
            self._tail = (self._tail + chunk)[-8192:]
        os.close(source)


@asynccontextmanager
async def connect(config: McpTool, agent: Agent, last_words: LastWords) -> AsyncIterator[Streams]:
    """The streams. Enter and leave this in one task, which does nothing else."""
    is_local = config.transport == "stdio"
    with silenced():
        opening = _local(config, agent, last_words) if is_local else _remote(config, agent)
        async with opening as streams:
            yield streams


@asynccontextmanager
async def _local(config: McpTool, agent: Agent, last_words: LastWords) -> AsyncIterator[Streams]:
    command, *args = die_with_parent(server_command(config, agent), descendants=True)
    server = StdioServerParameters(
        command=command,
        args=args,
        env=server_environment(config, agent),
        cwd=agent.folder,
        encoding_error_handler="replace",
    )
    with os.fdopen(last_words.listen(), "w") as errors:
        # Windows has no process groups, and the package knows how to end a tree there.
        run = stdio_client if sys.platform == "win32" else run_server
        async with run(server, errors) as streams:
            yield streams


@asynccontextmanager
async def _remote(config: McpTool, agent: Agent) -> AsyncIterator[Streams]:
    auth = bearer_for(config, agent)
    # Deadlines are kept for each request. A new client reads its certificates, which is slow.
    client = await to_thread.run_sync(
        lambda: httpx.AsyncClient(headers=config.headers, auth=auth, timeout=None)  # noqa: S113
    )
    if config.transport == "sse":
        async with sse_client(str(config.url), httpx_client_factory=lambda **_: client) as streams:  # type: ignore[arg-type]
            yield streams
    else:
        async with client, streamable_http_client(str(config.url), http_client=client) as three:
            yield three[:2]
