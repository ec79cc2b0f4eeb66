"""One connection to an MCP server: its requests, and the signs that it is lost."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import ClientSession, McpError, types

from holodeck.tools.mcp.messages import CLOSED, Received, Streams, or_refusal
from holodeck.tools.progress import Report
from holodeck.tools.tool import OutcomeUnknownError, ToolError

PING_INTERVAL = 10
_MOST_PAGES = 1000
_SESSION_UNKNOWN = (32600, "Session terminated")
"""How the `mcp` package reports an HTTP 404."""


class NotDeliveredError(ToolError):
    """The server never took the call, so it is safe to send again."""


class Connection:
    """A session with a server, from its handshake until it is lost."""

    def __init__(
        self, name: str, patience: float, on_tools_changed: Callable[[], None] = lambda: None
    ) -> None:
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Ends with the reason."""
        self.instructions = ""
        self._name = name
        self._patience = patience
        self._on_tools_changed = on_tools_changed
        self._suspect = asyncio.Event()
        self._calls: set[anyio.CancelScope] = set()
        self._session: ClientSession
        self._tasks: TaskGroup

    @asynccontextmanager
    async def over(self, streams: Streams) -> AsyncIterator[None]:
        relay, incoming = anyio.create_memory_object_stream[Received]()
        async with anyio.create_task_group() as self._tasks:
            self._tasks.start_soon(self._relay, streams[0], relay)
            async with ClientSession(
                incoming, streams[1], message_handler=self._hear
            ) as self._session:
                yield
            self._tasks.cancel_scope.cancel()

    async def greet(self) -> list[types.Tool]:
        """Shake hands, and give the server's tools."""
        offer = await self._session.initialize()
        self.instructions = (offer.instructions or "").strip()
        self._tasks.start_soon(self._watch)
        return [] if offer.capabilities.tools is None else await self.list_tools()

    async def list_tools(self) -> list[types.Tool]:
        tools: dict[str, types.Tool] = {}
        cursor = None
        for _ in range(_MOST_PAGES):
            params = types.PaginatedRequestParams(cursor=cursor) if cursor else None
            page = await self._session.list_tools(params=params)
            tools |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.nextCursor):
                return list(tools.values())
        raise ValueError(f"its list of tools does not end after {_MOST_PAGES} pages")

    def lose(self, reason: str) -> None:
        if not self.lost.done():
            self.lost.set_result(reason)
        for call in self._calls:
            call.cancel()

    async def call(
        self, tool: str, arguments: dict[str, Any], report: Report
    ) -> types.CallToolResult:
        # The package neither tells a server of a cancel nor gives out a request's id.
        request_id = self._session._request_id
        try:
            with anyio.move_on_after(self._patience) as scope:
                self._calls.add(scope)
                return await self._session.call_tool(tool, arguments, progress_callback=report)
        except (McpError, *CLOSED) as error:
            if not self._ends_connection(error):
                raise ToolError(str(error)) from None
            if _is_unknown_session(error):
                raise NotDeliveredError(f"The MCP server {self._name} refused the call.") from None
        except asyncio.CancelledError:
            self._withdraw(request_id)
            raise
        finally:
            self._calls.discard(scope)
        if self.lost.done():
            raise OutcomeUnknownError(
                f"The MCP server {self._name} stopped. The call's outcome is unknown."
            )
        self._withdraw(request_id)
        self._suspect.set()
        raise OutcomeUnknownError(
            f"{tool} timed out after {self._patience:g} s. Its outcome is unknown."
        )

    async def _hear(self, message: object) -> None:
        if isinstance(getattr(message, "root", None), types.ToolListChangedNotification):
            self._on_tools_changed()

    def _withdraw(self, request_id: int) -> None:
        async def notify() -> None:
            params = types.CancelledNotificationParams(requestId=request_id)
            notification = types.ClientNotification(types.CancelledNotification(params=params))
            with suppress(*CLOSED):
                await self._session.send_notification(notification)

        if not self.lost.done():
            self._tasks.start_soon(notify)

    def _ends_connection(self, error: Exception) -> bool:
        # Servers use the code of a closed connection for errors of their own.
        closed = not isinstance(error, McpError) or error.error.message == "Connection closed"
        if closed or _is_unknown_session(error):
            self.lose("the connection closed")
            return True
        return False

    async def _relay(
        self, source: MemoryObjectReceiveStream[Received], sink: MemoryObjectSendStream[Received]
    ) -> None:
        """Pass messages on, to learn when they end or cannot be read. The session would not say."""
        try:
            with sink, suppress(*CLOSED):
                async for message in source:
                    await sink.send(or_refusal(message))
        finally:
            # The session still hands out the replies that it has, then fails the other calls.
            if not self.lost.done():
                self.lost.set_result("the connection closed")

    async def _watch(self) -> None:
        """Ping now and then, and after a timeout. A busy server gets as long as for a call."""
        while not self.lost.done():
            with anyio.move_on_after(PING_INTERVAL):
                await self._suspect.wait()
            self._suspect.clear()
            try:
                with anyio.fail_after(self._patience):
                    await self._session.send_ping()
            except TimeoutError:
                self.lose(f"it did not answer for {self._patience:g} s")
            except (McpError, *CLOSED) as error:
                self._ends_connection(error)


def _is_unknown_session(error: Exception) -> bool:
    return isinstance(error, McpError) and (error.error.code, str(error)) == _SESSION_UNKNOWN
