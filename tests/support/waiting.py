"""Waits for state that announces no event, such as a count, a file or another process."""

import asyncio
import time

PATIENCE = 120
_PAUSE = 0.01


async def until(condition):
    """The condition's first true value."""
    async with asyncio.timeout(60):
        while not (found := condition()):  # noqa: ASYNC110
            await asyncio.sleep(_PAUSE)
    return found


def block_until(condition):
    """The same, without an event loop, and long enough for a server to start."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(_PAUSE)
    return found
