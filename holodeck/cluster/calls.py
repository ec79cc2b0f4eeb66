"""Carries a request to another node, and its responses back, whatever their size.

NATS may lose a message. The pieces that go one way in a call are numbered, so a loss shows as a gap
or as silence, and the caller asks again.
"""

import asyncio
import itertools
import struct
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from secrets import token_hex

import msgspec
from nats.aio.msg import Msg

from holodeck.cluster.messages import Failed, Request, Response
from holodeck.messages.errors import NotReadyError
from holodeck.messages.values import Failure
from holodeck.store.nats.connection import LOST, Connection, NoAnswerError

SILENCE = 2.5
"""Seconds without a response after which a call counts as lost."""

_NODES = "holodeck.node"
_PREFIX = struct.Struct("!I?")
"""A piece's number, and whether it ends a message."""
_UNREADABLE = Failure.of(NotReadyError("The session's node runs another version of HoloDeck."))

Respond = Callable[[Response], Awaitable[None]]

_encode = msgspec.json.Encoder().encode
_decode_request = msgspec.json.Decoder(Request).decode
_decode_response: Callable[[bytes], Response] = msgspec.json.Decoder(Response).decode


class Calls:
    def __init__(
        self,
        connection: Connection,
        node: str,
        answer: Callable[[Request, Respond], Awaitable[None]],
    ) -> None:
        self._connection = connection
        self._address = f"{_NODES}.{node}"
        self._answer = answer
        self._outgoing: dict[str, asyncio.Queue[Msg]] = {}
        self._incoming: dict[str, tuple[_Assembly, asyncio.TimerHandle]] = {}
        self._answering: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        await self._connection.listen(f"{self._address}.>", self._on_piece)

    async def close(self) -> None:
        """Give the last responses a moment to go out."""
        self._address = ""
        for _, expiry in self._incoming.values():
            expiry.cancel()
        if self._answering:
            await asyncio.wait(self._answering, timeout=1)
        for task in self._answering:
            task.cancel()
        await asyncio.gather(*self._answering, return_exceptions=True)

    async def call(self, node: str, request: Request) -> AsyncGenerator[Response]:
        """The node's responses, for as long as the caller reads. Raises `NoAnswerError`."""
        call_id, assembly = token_hex(8), _Assembly()
        back = f"{self._address}.response.{call_id}"
        arrived = self._outgoing[back] = asyncio.Queue()
        try:
            await self._outlet(f"{_NODES}.{node}.request.{call_id}", back)(request)
            while True:
                if arrived.empty():
                    async with asyncio.timeout(SILENCE):
                        piece = await arrived.get()
                else:
                    piece = arrived.get_nowait()
                if body := assembly.add(piece.data):
                    yield _decode_response(body)
        except LOST as error:
            raise NoAnswerError from error
        except msgspec.DecodeError:
            yield Failed(_UNREADABLE)
        finally:
            del self._outgoing[back]

    async def tell(self, node: str, request: Request) -> None:
        """Send a request that may be lost, and ignore the response."""
        with suppress(*LOST):
            await self._outlet(f"{_NODES}.{node}.request.{token_hex(8)}", self._address)(request)

    def _outlet(self, subject: str, back: str = "") -> Callable[[object], Awaitable[None]]:
        numbers = itertools.count()

        async def send(message: object) -> None:
            client, size = self._connection.client, self._connection.piece_size
            body = _encode(message)
            *starts, last = range(0, len(body), size)
            for start in starts:
                # Each is acknowledged, since NATS drops a client that has too much waiting.
                piece = _PREFIX.pack(next(numbers), False) + body[start : start + size]
                await client.request(subject, piece, SILENCE)
            await client.publish(subject, _PREFIX.pack(next(numbers), True) + body[last:], back)

        return send

    async def _on_piece(self, piece: Msg) -> None:
        if arrived := self._outgoing.get(piece.subject):
            arrived.put_nowait(piece)
        elif piece.subject.startswith(f"{self._address}.request."):
            self._on_request_piece(piece)
        else:
            return
        if piece.reply and not _PREFIX.unpack_from(piece.data)[1]:
            await piece.respond(b"")

    def _on_request_piece(self, piece: Msg) -> None:
        assembly, expiry = self._incoming.pop(piece.subject, None) or (_Assembly(), None)
        if expiry:
            expiry.cancel()
        if body := assembly.add(piece.data):
            task = asyncio.create_task(self._serve(body, piece.reply), name="holodeck-call")
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
        else:
            expiry = asyncio.get_running_loop().call_later(
                2 * SILENCE, self._incoming.pop, piece.subject
            )
            self._incoming[piece.subject] = assembly, expiry

    async def _serve(self, body: bytes, back: str) -> None:
        respond = self._outlet(back)
        with suppress(*LOST):
            try:
                request = _decode_request(body)
            except msgspec.DecodeError:
                return await respond(Failed(_UNREADABLE))
            await self._answer(request, respond)
        return None


class _Assembly:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._pieces: list[bytes] = []

    def add(self, piece: bytes) -> bytes | None:
        """The message, if this piece ends one."""
        if not piece:
            raise NoAnswerError("NATS says that nobody listens there")
        number, ends = _PREFIX.unpack_from(piece)
        if number != next(self._numbers):
            raise NoAnswerError("a message was lost")
        self._pieces.append(piece[_PREFIX.size :])
        if not ends:
            return None
        whole, self._pieces = b"".join(self._pieces), []
        return whole
