"""Carries a request to another node, and its responses back, by mail.

A node's calls are numbered, and so are a call's responses. A repeat is therefore dropped, and a
loss shows as a gap or as silence, after which the caller asks again.
"""

import asyncio
import itertools
import struct
from collections.abc import AsyncGenerator
from contextlib import suppress

from holodeck.store.postgres.mail import Mail
from holodeck.store.shared import CALL_TIMEOUT, Handler, NoAnswerError

_PREFIX = struct.Struct("!QI")
"""The call's number, and the message's within it. The request is message 0."""


class PostgresCalls:
    """A node's `Calls`."""

    def __init__(self, mail: Mail) -> None:
        self.mail = mail
        self._handler: Handler | None = None
        self._numbers = itertools.count(1)
        self._outgoing: dict[int, asyncio.Queue[tuple[int, bytes]]] = {}
        self._last_taken: dict[str, int] = {}
        self._answering: set[asyncio.Task[None]] = set()

    async def serve(self, handler: Handler) -> None:
        self._handler = handler
        self.mail.start(self._receive)

    async def close(self) -> None:
        self._handler = None
        if self._answering:
            await asyncio.wait(self._answering, timeout=1)
        for task in self._answering:
            task.cancel()
        await asyncio.gather(*self._answering, return_exceptions=True)
        await self.mail.close()

    async def call(self, node: str, request: bytes) -> AsyncGenerator[bytes]:
        call, expected = next(self._numbers), 1
        arrived = self._outgoing[call] = asyncio.Queue()
        try:
            await self.mail.send(node, _PREFIX.pack(call, 0) + request)
            while True:
                async with asyncio.timeout(CALL_TIMEOUT):
                    number, body = await arrived.get()
                if number > expected:
                    raise NoAnswerError("a message was lost")
                if number == expected:
                    expected += 1
                    yield body
        except TimeoutError as error:
            raise NoAnswerError from error
        finally:
            del self._outgoing[call]

    async def tell(self, node: str, request: bytes) -> None:
        with suppress(NoAnswerError):
            await self.mail.send(node, _PREFIX.pack(next(self._numbers), 0) + request)

    def _receive(self, sender: str, message: bytes) -> None:
        (call, number), body = _PREFIX.unpack_from(message), message[_PREFIX.size :]
        if number:
            if arrived := self._outgoing.get(call):
                arrived.put_nowait((number, body))
        elif self._handler and call > self._last_taken.get(sender, 0):
            self._last_taken[sender] = call
            answer = self._answer(self._handler, sender, call, body)
            self._answering.add(task := asyncio.create_task(answer, name="holodeck-call"))
            task.add_done_callback(self._answering.discard)

    async def _answer(self, handler: Handler, caller: str, call: int, request: bytes) -> None:
        numbers = itertools.count(1)

        async def respond(body: bytes) -> None:
            await self.mail.send(caller, _PREFIX.pack(call, next(numbers)) + body)

        with suppress(NoAnswerError):
            await handler(request, respond)
