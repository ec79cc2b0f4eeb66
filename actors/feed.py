"""A replayable log with one writer, bounded in bytes, in which each reader holds a cursor.

The writer never waits and keeps nothing for a particular reader, so a stalled one costs nothing.
"""

import asyncio
from typing import Generic, TypeVar

T = TypeVar("T")


class LaggedError(Exception):
    """The feed dropped items that the cursor had not read. The cursor now stands at the end."""


class Feed(Generic[T]):
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._items: list[T] = []
        self._sizes: list[int] = []
        self._dropped = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._closed = False
        self.bytes = 0

    def publish(self, item: T, size: int) -> None:
        self._items.append(item)
        self._sizes.append(size)
        self.bytes += size
        if self.bytes > self._max_bytes:
            self._trim()
        self._wake()

    def close(self) -> None:
        self._closed = True
        self._wake()

    def cursor(self) -> "Cursor[T]":
        """A cursor at the first item ever published."""
        return Cursor(self)

    def _trim(self) -> None:
        # Down to half, so that the cost of shifting the lists is spread over many items.
        count = 0
        while self.bytes > self._max_bytes // 2:
            self.bytes -= self._sizes[count]
            count += 1
        del self._items[:count], self._sizes[:count]
        self._dropped += count

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()


class Cursor(Generic[T]):
    __slots__ = ("_feed", "_next")

    def __init__(self, feed: Feed[T]) -> None:
        self._feed = feed
        self._next = 0

    async def read(self) -> list[T]:
        """Everything that is waiting, once anything is. Empty at the end of a closed feed."""
        feed = self._feed
        while self._next == feed._dropped + len(feed._items) and not feed._closed:
            waiter = asyncio.get_running_loop().create_future()
            feed._waiters.append(waiter)
            try:
                await waiter
            except asyncio.CancelledError:
                if waiter in feed._waiters:
                    feed._waiters.remove(waiter)
                raise
        start, self._next = self._next - feed._dropped, feed._dropped + len(feed._items)
        if start < 0:
            raise LaggedError
        return feed._items[start:]
