"""MCP over standard input and output, for a client that starts this process."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AsyncExitStack, suppress
from queue import SimpleQueue
from typing import BinaryIO

import anyio
import msgspec
from mcp import types

from holodeck import InvalidRequestError, Runtime, Session
from holodeck.hosting.showing import showing
from transports.failures import caller_sees_causes
from transports.mcp.client import Client
from transports.mcp.server import Server, refuse
from transports.roles import local_caller

MAX_LINE_BYTES = 1 << 20
GRACE_SECONDS = 30
_OWNER = "default"


async def serve(
    runtimes: dict[str, Runtime], source: BinaryIO, sink: BinaryIO, on_started: Callable[[], None]
) -> int:
    """Serve until the input ends or a signal comes. Gives the signal's number, or else 0."""
    loop, received = asyncio.get_running_loop(), 0
    server, ended, serving = Server(), asyncio.Event(), anyio.CancelScope()
    outbox: SimpleQueue[bytes | None] = SimpleQueue()
    client = Client((_OWNER, ""), runtimes, _session, outbox.put)

    def stop(number: int) -> None:
        nonlocal received
        received = received or number
        serving.cancel()

    def read() -> None:
        with suppress(RuntimeError, CancelledError):  # The loop has closed.
            try:
                for line in _lines(source):
                    asyncio.run_coroutine_threadsafe(_receive(server, client, line), loop).result()
            finally:
                loop.call_soon_threadsafe(ended.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda got, _: loop.call_soon_threadsafe(stop, got))
    writer = _in_thread(lambda: _write(outbox, sink))
    async with AsyncExitStack() as opened:
        for runtime in runtimes.values():
            await opened.enter_async_context(runtime)
        with serving:
            _in_thread(read)  # A client gives up on a server that indexes before it says hello.
            for runtime in runtimes.values():
                await runtime.start_backend()
            on_started()
            await ended.wait()
            client.leave()
            if server.running:
                await asyncio.wait(server.running, timeout=GRACE_SECONDS)
    if server.running:  # Their turns have ended with the runtimes, which is still to be told.
        await asyncio.wait(server.running, timeout=1)
    outbox.put(None)
    await anyio.to_thread.run_sync(writer.join, 1 if received else GRACE_SECONDS)
    return received


def _session(runtime: Runtime, session_id: str | None) -> Session:
    roles = local_caller(runtime.agent, _OWNER, ()).roles
    return showing(runtime.session(session_id, owner=_OWNER, roles=roles), runtime.agent.show)


async def _receive(server: Server, client: Client, line: bytes | None) -> None:
    caller_sees_causes.set(True)  # Whoever started this process is its operator.
    if line is None:
        refuse(client, types.INVALID_REQUEST, f"A message takes at most {MAX_LINE_BYTES >> 20} MB.")
    elif line.strip():
        try:
            server.receive(client, msgspec.json.decode(line))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            refuse(client, types.PARSE_ERROR, f"The line is not JSON in UTF-8: {error}")
        except InvalidRequestError as error:
            refuse(client, types.INVALID_REQUEST, str(error))


def _lines(source: BinaryIO) -> Iterator[bytes | None]:
    """None stands for one that is too long."""
    while line := source.readline(MAX_LINE_BYTES + 1):
        yield line if len(line) <= MAX_LINE_BYTES else None
        while len(line) > MAX_LINE_BYTES and not line.endswith(b"\n"):
            line = source.readline(MAX_LINE_BYTES + 1)


def _write(outbox: SimpleQueue[bytes | None], sink: BinaryIO) -> None:
    with suppress(OSError), sink:  # The client has gone, and the input will end too.
        for line in iter(outbox.get, None):
            sink.write(b"%b\n" % line)
            sink.flush()


def _in_thread(work: Callable[[], None]) -> threading.Thread:
    """A daemon, since nothing can interrupt a wait for a pipe."""
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
