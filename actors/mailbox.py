"""A first-in, first-out mailbox that bounds work and always lets control messages in."""

import asyncio
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

M = TypeVar("M")
M_co = TypeVar("M_co", covariant=True)
R_co = TypeVar("R_co", covariant=True)


class Work:
    """Marks the messages that count against a mailbox's capacity."""

    __slots__ = ()


class Asks(Generic[R_co]):
    """Marks a message that is asked, and names the type of its reply."""

    __slots__ = ()


class OverloadedError(Exception):
    """The mailbox holds as much work as it may."""


class StoppedError(Exception):
    """The actor has stopped, and will never read the message."""


@dataclass(frozen=True, slots=True)
class Letter(Generic[M_co]):
    """A message and the way back to whoever asked. Answering a `tell`, or twice, does nothing."""

    message: M_co
    answer: asyncio.Future[Any] | None = None

    def reply(self, value: object = None) -> None:
        if self.answer and not self.answer.done():
            self.answer.set_result(value)

    def fail(self, error: Exception) -> None:
        if self.answer and not self.answer.done():
            self.answer.set_exception(error)


class Mailbox(Generic[M]):
    def __init__(self, capacity: int) -> None:
        self._queue: asyncio.Queue[Letter[M]] = asyncio.Queue()
        self._room = capacity
        self.closed = False
        self.work_read = 0

    def put(self, letter: Letter[M]) -> None:
        if self.closed:
            raise StoppedError
        if isinstance(letter.message, Work):
            if not self._room:
                raise OverloadedError
            self._room -= 1
        self._queue.put_nowait(letter)

    async def get(self) -> Letter[M]:
        letter = await self._queue.get()
        if isinstance(letter.message, Work):
            self._room += 1
            self.work_read += 1
        return letter

    def close(self, error: Exception) -> None:
        """Take nothing more, and fail the unread letters so that nobody waits on them."""
        self.closed = True
        while not self._queue.empty():
            self._queue.get_nowait().fail(error)
