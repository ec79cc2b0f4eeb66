"""An actor reads its mailbox one letter at a time. Everyone else holds only its reference."""

import asyncio
import logging
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Generic, TypeVar, cast

from actors.mailbox import Asks, Letter, Mailbox, StoppedError

M = TypeVar("M")
R = TypeVar("R")

log = logging.getLogger(__name__)


class Ref(Generic[M]):
    """The way to send to an actor."""

    __slots__ = ("_mailbox",)

    def __init__(self, mailbox: Mailbox[M]) -> None:
        self._mailbox = mailbox

    @property
    def alive(self) -> bool:
        return not self._mailbox.closed

    def tell(self, message: M) -> None:
        """Send without waiting. A message to a stopped actor is dropped."""
        with suppress(StoppedError):
            self._mailbox.put(Letter(message))

    def tell_later(self, delay: float, message: M) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(delay, self.tell, message)

    async def ask(self, message: Asks[R], timeout: float) -> R:
        """The actor's reply, or the error that it failed the letter with, or `TimeoutError`."""
        answer: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._mailbox.put(Letter(cast(M, message), answer))
        async with asyncio.timeout(timeout):
            return await answer

    def forward(self, letter: Letter[M]) -> None:
        """Hand a letter on, so that this actor answers its first sender."""
        self._mailbox.put(letter)


class Actor(ABC, Generic[M]):
    """A subclass says what a letter means. `capacity` bounds the `Work` in its mailbox."""

    def __init__(self, capacity: int) -> None:
        self._mailbox: Mailbox[M] = Mailbox(capacity)
        self.ref = Ref(self._mailbox)

    @abstractmethod
    async def receive(self, letter: Letter[M]) -> None:
        """Handle one letter, answering now or later. An exception ends the actor."""

    def unhandled(self, letter: Letter[M]) -> None:
        """For a message that `receive` has no case for, so that the mistake is not silent."""
        problem = f"{type(self).__name__} does not handle {type(letter.message).__name__}."
        log.warning("%s", problem)
        letter.fail(TypeError(problem))

    def stop(self) -> None:
        """End after the present letter. Only the actor itself calls this."""
        self._mailbox.close(StoppedError())

    async def run(self) -> None:
        """Read until stopped. A crash goes to everyone who waits, and then to the caller."""
        try:
            while not self._mailbox.closed:
                await self._handle(await self._mailbox.get())
        finally:
            self.stop()

    async def _handle(self, letter: Letter[M]) -> None:
        try:
            await self.receive(letter)
        except Exception as error:
            letter.fail(error)
            self._mailbox.close(error)
            raise
