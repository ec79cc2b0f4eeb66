"""Puts the cluster's messages into bytes for the store's calls, and reads them back."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager

import msgspec

from holodeck.cluster.messages import Failed, Request, Response
from holodeck.messages.errors import NotReadyError
from holodeck.messages.values import Failure
from holodeck.store import shared

Respond = Callable[[Response], Awaitable[None]]

_UNREADABLE = Failed(
    Failure.of(NotReadyError("The session's node runs another version of HoloDeck."))
)
_encode = msgspec.json.Encoder().encode
_decode_request = msgspec.json.Decoder(Request).decode
_decode_response: Callable[[bytes], Response] = msgspec.json.Decoder(Response).decode


class Peers:
    """The other nodes, as this one talks to them."""

    def __init__(self, calls: shared.Calls) -> None:
        self.quiet = asyncio.Event()
        """Set while nobody here follows a turn of another node's."""
        self.quiet.set()
        self._calls = calls
        self._followers = 0

    @contextmanager
    def following(self) -> Iterator[None]:
        self._followers += 1
        self.quiet.clear()
        try:
            yield
        finally:
            self._followers -= 1
            if not self._followers:
                self.quiet.set()

    async def serve(self, answer: Callable[[Request, Respond], Awaitable[None]]) -> None:
        async def handle(body: bytes, send: shared.Respond) -> None:
            try:
                request = _decode_request(body)
            except msgspec.DecodeError:
                await send(_encode(_UNREADABLE))
            else:
                await answer(request, lambda response: send(_encode(response)))

        await self._calls.serve(handle)

    async def call(self, node: str, request: Request) -> AsyncGenerator[Response]:
        """The node's responses, for as long as the caller reads. Raises `NoAnswerError`."""
        async with aclosing(self._calls.call(node, _encode(request))) as bodies:
            async for body in bodies:
                try:
                    response = _decode_response(body)
                except msgspec.DecodeError:
                    response = _UNREADABLE
                yield response

    async def tell(self, node: str, request: Request) -> None:
        """Send a request that may be lost, and ignore the response."""
        await self._calls.tell(node, _encode(request))
