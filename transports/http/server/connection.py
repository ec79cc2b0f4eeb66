"""Uvicorn's HTTP connection, with limits on the size of a request's head and the time it takes."""

import asyncio
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec.structs import replace
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from holodeck import TooLargeError
from transports.http.problems import PROBLEM_TYPE, problem

MAX_HEAD_BYTES = 64 << 10
HEAD_SECONDS = 10.0
_LINGER_SECONDS = 2.0


class Connection(HttpToolsProtocol):
    """Uvicorn itself gathers a URL or a header of any length, and waits for one for ever."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._room = MAX_HEAD_BYTES
        """How much more may come before the head is whole, or the next piece of a body."""
        self._deadline: asyncio.TimerHandle | None = None
        self._is_refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_in(HEAD_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._keep_open()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data and not (self._is_refused or self.transport.is_closing()):
            piece, data = data[: self._room], data[self._room :]
            self._room -= len(piece)
            super().data_received(piece)
            if not self._room:
                self._refuse()
        if not (self._deadline or self._is_answering()):
            self._close_in(HEAD_SECONDS)

    def on_headers_complete(self) -> None:
        self._room = MAX_HEAD_BYTES
        self._keep_open()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._room = MAX_HEAD_BYTES
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._room = MAX_HEAD_BYTES
        if not self._is_answering():  # It was answered before its body was whole.
            self._close_in(self.timeout_keep_alive)
        super().on_message_complete()

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _refuse(self) -> None:
        self._is_refused = True
        if self._is_answering() or self.transport.is_closing():
            self.transport.close()
            return
        is_url = len(getattr(self, "url", b"")) > MAX_HEAD_BYTES // 2
        status = HTTPStatus(414 if is_url else 431)
        error = TooLargeError(
            f"A request's URL and headers take at most {MAX_HEAD_BYTES >> 10} KB."
        )
        body = msgspec.json.encode(replace(problem(error), status=int(status), title=status.phrase))
        head = (
            f"HTTP/1.1 {status} {status.phrase}\r\ncontent-type: {PROBLEM_TYPE}\r\n"
            f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
        # To close on a client that is still sending would reset it before it reads the answer.
        self._close_in(_LINGER_SECONDS)

    def _close_in(self, seconds: float) -> None:
        self._keep_open()
        self._deadline = self.loop.call_later(seconds, self.transport.close)

    def _keep_open(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
