"""Lets a transport drop the conversions of a request whose client has left."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import anyio

from holodeck.messages.errors import InvalidRequestError

T = TypeVar("T")

_request = ContextVar[tuple[object, Callable[[], Awaitable[None]]] | None]("request", default=None)


@contextmanager
def dropping_conversions(client_left: Callable[[], Awaitable[None]]) -> Iterator[None]:
    """Inside, this task's conversions fail as soon as `client_left` returns.

    Cancelling the whole request instead could part a turn from the one who has to stop it.
    """
    token = _request.set((asyncio.current_task(), client_left))
    try:
        yield
    finally:
        _request.reset(token)


async def unless_dropped(convert: Callable[[], Awaitable[T]]) -> T:
    request = _request.get()
    # A session's tasks inherit the variable from the request that woke it, and outlive its client.
    if request is None or request[0] is not asyncio.current_task():
        return await convert()
    with anyio.CancelScope() as scope:
        leaving = asyncio.ensure_future(request[1]())
        leaving.add_done_callback(lambda _: scope.cancel())
        try:
            return await convert()
        finally:
            leaving.cancel()
    raise InvalidRequestError("The connection closed before the files were read.")
