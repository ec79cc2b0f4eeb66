"""Reads fast streams together, once a beat: to wake for a chunk costs more than to handle it.

A stream rests by its socket's low-water mark, so the kernel keeps what comes and wakes nobody.
`pause_reading` would not do: under TLS, uvloop drops what it holds if the other side closes.
"""

import asyncio
import platform
import re
import socket
from contextlib import suppress

from aiohttp import ClientResponse

BEAT = 0.04
"""Seconds that a chunk may wait, which is a frame of film."""
_BACKLOG = 16 << 10
"""So many bytes end a rest early, as a closed connection does."""
# Other kernels may not wake the reader when the mark is lowered, so there no stream rests.
_RELEASE = [*map(int, re.findall(r"\d+", platform.release()))]
CAN_REST = platform.system() == "Linux" and _RELEASE >= [4, 18]


class Pacer:
    """One clock for all the streams from a model."""

    def __init__(self) -> None:
        self._resting: set[asyncio.Transport] = set()

    def rest(self, response: ClientResponse, age: float) -> None:
        """Read no more of it until the next beat. A reply that comes all at once never waits."""
        transport = response.connection and response.connection.transport
        if CAN_REST and transport and age > BEAT:
            if not self._resting:
                asyncio.get_running_loop().call_later(BEAT, self._strike)
            self._resting.add(transport)
            _wake_at(transport, _BACKLOG)

    def _strike(self) -> None:
        while self._resting:
            _wake_at(self._resting.pop(), 1)


def _wake_at(transport: asyncio.Transport, size: int) -> None:
    if not transport.is_closing() and (connection := transport.get_extra_info("socket")):
        with suppress(OSError):  # Under TLS, the socket closes a moment before its transport.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)
