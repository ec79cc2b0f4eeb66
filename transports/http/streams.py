"""Writes server-sent events, keeps their connection alive, and notices when the client leaves."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, MutableMapping
from contextlib import aclosing
from typing import Any, TypeVar

import anyio
from blacksheep import Response

from holodeck import InvalidRequestError

KEEPALIVE_SECONDS = 15.0

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
AsgiApp = Callable[[Message, Receive, Send], Awaitable[None]]
T = TypeVar("T")

_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class EventStream(Response):
    """A response of server-sent events, in which each item of `writes` is one write.

    `on_close` learns whether the client left early. A server that stops is no client leaving.
    """

    def __init__(
        self,
        writes: AsyncGenerator[bytes, None],
        on_close: Callable[[bool], Awaitable[None]] | None = None,
    ) -> None:
        super().__init__(200, [*_HEADERS])
        self._writes = writes
        self._on_close = on_close

    async def write_to(self, receive: Receive, send: Send) -> None:
        """Two tasks and one timer serve the whole stream, however many chunks it has."""
        client_left = False
        try:
            writing = await _watched(self._write(send), receive, lambda: _keep_alive(send))
            client_left = not writing.done()
            if not client_left:
                writing.result()
                await send({"type": "http.response.body"})
        except OSError:  # Some ASGI servers report a disconnect in this way.
            client_left = True
            raise
        finally:
            if self._on_close:
                with anyio.CancelScope(shield=True):
                    await self._on_close(client_left)

    async def _write(self, send: Send) -> None:
        async with aclosing(self._writes) as writes:
            await send({"type": "http.response.start", "status": 200, "headers": [*self.headers]})
            async for body in writes:
                if body:
                    await send({"type": "http.response.body", "body": body, "more_body": True})


async def while_connected(work: Coroutine[Any, Any, T], receive: Receive) -> T:
    """The result of `work`, which is cancelled if the client leaves first."""
    task = await _watched(work, receive, anyio.lowlevel.checkpoint)
    if not task.done():
        raise InvalidRequestError("The connection closed before the reply.")
    return task.result()


async def _watched(
    work: Coroutine[Any, Any, T], receive: Receive, on_tick: Callable[[], Awaitable[None]]
) -> asyncio.Task[T]:
    """The task of `work`, which is not done if the client left first."""
    task, leaving = asyncio.create_task(work), asyncio.create_task(until_disconnect(receive))
    try:
        while True:
            await asyncio.wait(
                (task, leaving), timeout=KEEPALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if task.done() or leaving.done():
                return task
            await on_tick()
    finally:
        task.cancel()
        leaving.cancel()


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _keep_alive(send: Send) -> None:
    await send({"type": "http.response.body", "body": b": keepalive\n\n", "more_body": True})
