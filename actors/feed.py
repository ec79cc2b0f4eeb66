"""A replayable log with one writer, bounded in bytes, in which each reader holds a cursor.

The writer never waits and keeps nothing for a particular reader, so a stalled one costs nothing.
"""

import asyncio
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class LaggedError(Exception):
    """The feed dropped items that the cursor had not read. The cursor now stands at the end."""


class Pacer:
    """One clock for many feeds. It wakes the readers of those that are busy once a beat.

    To wake a reader costs far more than to publish an item, most of all if it then writes to a
    socket.
    """

    def __init__(self, beat: float) -> None:
        self.busy: set[Feed[Any]] = set()
        self._beat = beat

    def add(self, feed: "Feed[Any]") -> None:
        if not self.busy:
            asyncio.get_running_loop().call_later(self._beat, self._strike)
        self.busy.add(feed)

    def _strike(self) -> None:
        feeds, self.busy = self.busy, set()
        for feed in feeds:
            if feed._unannounced:
                feed._wake()
                self.add(feed)


class Feed(Generic[T]):
    def __init__(self, max_bytes: int) -> None:
        self._unannounced = 0
        """The bytes that readers have not been woken for."""
        self._max_bytes = max_bytes
        self._items: list[T] = []
        self._sizes: list[int] = []
        self._dropped = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._closed = False
        self.bytes = 0

    def publish(self, item: T, size: int, pacer: Pacer | None = None) -> None:
        """With a pacer, an item that comes close behind another may wait for the next beat."""
        self._items.append(item)
        self._sizes.append(size)
        self.bytes += size
        if self.bytes > self._max_bytes:
            self._trim()
        if pacer and self in pacer.busy:
            self._unannounced += size
            if self._unannounced < self._max_bytes // 4:  # Or else a reader could fall off.
                return
        elif pacer:
            pacer.add(self)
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
        self._unannounced = 0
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
