"""Waits before a request is tried again, and tells whoever would otherwise only hear silence."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_SHORTEST_TOLD = 2.0
_listener = ContextVar[Callable[[str], None] | None]("pause_listener", default=None)


@contextmanager
def told_to(listener: Callable[[str], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def tell_of(seconds: float) -> None:
    if seconds >= _SHORTEST_TOLD and (listener := _listener.get()):
        listener(f"The model is busy, and will be asked again in {math.ceil(seconds)} seconds.")


async def wait(seconds: float) -> None:
    tell_of(seconds)
    await asyncio.sleep(seconds)
