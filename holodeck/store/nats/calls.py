"""Carries a request to another node, and its responses back, whatever their size.

NATS may lose a message. The pieces that go one way in a call are numbered, so a loss shows as a gap
or as silence, and the caller asks again.
"""

import asyncio
import itertools
import struct
from collections.abc import AsyncGenerator
from contextlib import suppress
from secrets import token_hex

from nats.aio.msg import Msg

from holodeck.store.nats.connection import LOST, Connection
from holodeck.store.shared import CALL_TIMEOUT, Handler, NoAnswerError, Respond

_NODES = "holodeck.node"
_PREFIX = struct.Struct("!I?")
"""A piece's number, and whether it ends a message."""


class NatsCalls:
    """A node listens on subjects of its own, for requests and for the responses to its calls."""

    def __init__(self, connection: Connection, node: str) -> None:
        self._connection = connection
        self._address = f"{_NODES}.{node}"
        self._outgoing: dict[str, asyncio.Queue[Msg]] = {}
        self._incoming: dict[str, tuple[_Assembly, asyncio.TimerHandle]] = {}
        self._answering: set[asyncio.Task[None]] = set()

    async def serve(self, handler: Handler) -> None:
        self._handler = handler
        await self._connection.listen(f"{self._address}.>", self._on_piece)

    async def close(self) -> None:
        self._address = ""
        for _, expiry in self._incoming.values():
            expiry.cancel()
        if self._answering:
            await asyncio.wait(self._answering, timeout=1)
        for task in self._answering:
            task.cancel()
        await asyncio.gather(*self._answering, return_exceptions=True)

    async def call(self, node: str, request: bytes) -> AsyncGenerator[bytes]:
        call_id, assembly = token_hex(8), _Assembly()
        back = f"{self._address}.response.{call_id}"
        arrived = self._outgoing[back] = asyncio.Queue()
        try:
            await self._sender(f"{_NODES}.{node}.request.{call_id}", back)(request)
            while True:
                if arrived.empty():
                    async with asyncio.timeout(CALL_TIMEOUT):
                        piece = await arrived.get()
                else:
                    piece = arrived.get_nowait()
                if body := assembly.add(piece.data):
                    yield body
        except LOST as error:
            raise NoAnswerError from error
        finally:
            del self._outgoing[back]

    async def tell(self, node: str, request: bytes) -> None:
        with suppress(*LOST):
            await self._sender(f"{_NODES}.{node}.request.{token_hex(8)}", self._address)(request)

    def _sender(self, subject: str, back: str = "") -> Respond:
        numbers = itertools.count()

        async def send(body: bytes) -> None:
            client, size = self._connection.client, self._connection.piece_size
            *starts, last = range(0, len(body), size)
            try:
                for start in starts:
                    # Each is acknowledged, since NATS drops a client that has too much waiting.
                    piece = _PREFIX.pack(next(numbers), False) + body[start : start + size]
                    await client.request(subject, piece, CALL_TIMEOUT)
                await client.publish(subject, _PREFIX.pack(next(numbers), True) + body[last:], back)
            except LOST as error:
                raise NoAnswerError from error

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
            task = asyncio.create_task(self._answer(body, piece.reply), name="holodeck-call")
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
        else:
            expiry = asyncio.get_running_loop().call_later(
                2 * CALL_TIMEOUT, self._incoming.pop, piece.subject
            )
            self._incoming[piece.subject] = assembly, expiry

    async def _answer(self, body: bytes, back: str) -> None:
        with suppress(NoAnswerError):
            await self._handler(body, self._sender(back))


class _Assembly:
    """Joins the pieces that go one way in a call into messages."""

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
