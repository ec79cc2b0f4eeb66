"""Ends a stream that has gone silent, with one timer for the stream rather than one a chunk."""

import asyncio
from collections.abc import Callable

from aiohttp import StreamReader


class SilenceError(Exception):
    """Nothing came for this many seconds."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Watchdog:
    """Reads a body. Only time spent waiting counts, so a slow consumer is no silent model."""

    def __init__(self, body: StreamReader, shortest: float, patience: Callable[[], float]) -> None:
        """`patience` gives the present limit, which is never under `shortest`."""
        self.waited = 0.0
        """Seconds in all reads since the caller last set this to zero."""
        self._body, self._shortest, self._patience = body, shortest, patience
        self._loop = asyncio.get_running_loop()
        self._since: float | None = None
        self._timer = self._loop.call_later(shortest, self._check)

    async def read(self) -> bytes:
        """The next bytes, or none at the end. Raises `SilenceError`."""
        self._since = since = self._loop.time()
        data = await self._body.readany()
        self._since = None
        self.waited += self._loop.time() - since
        return data

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        limit = left = self._patience()
        if self._since is not None:
            left -= self._loop.time() - self._since
        if left > 0:
            self._timer = self._loop.call_later(min(left, self._shortest), self._check)
        else:
            self._body.set_exception(SilenceError(limit))
