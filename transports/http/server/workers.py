"""Runs the command again as several workers on one socket, and keeps them running.

Each worker is a node of the store's cluster, which gives the guarantees. This process serves
nothing: it replaces a worker that dies, and passes on signals and what workers tell each other.
Workers are not forked, since the agent's tool files have run here and may have started threads.
"""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from transports.http.server.worker import LONGEST_LINE, OUTSIDE_SIGNALS, RUNNING, STOP, VARIABLE

RESTART_PAUSE = 1.0

logger = logging.getLogger(__name__)


class Workers:
    """Make it before the agents load: that changes the environment, which each worker needs."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._environment = dict(os.environ)
        self._folder = Path.cwd()
        self._processes: dict[int, asyncio.subprocess.Process] = {}
        self._links: dict[int, asyncio.StreamWriter] = {}
        self._have_run: set[int] = set()
        self._exit_code: int | None = None
        """Set once the workers are to stop."""

    def run(self, listener: socket.socket, on_running: Callable[[], None]) -> int:
        """Until a signal comes, or a worker cannot start. Gives the exit code."""
        self._listener, self._on_running = listener, on_running
        asyncio.run(self._run())
        return self._exit_code or 0

    async def _run(self) -> None:
        for number in OUTSIDE_SIGNALS:
            code = 130 if number == signal.SIGINT else 0
            asyncio.get_running_loop().add_signal_handler(number, self._stop, code)
        async with asyncio.TaskGroup() as self._tasks:
            self._tasks.create_task(self._keep(0))

    def _stop(self, exit_code: int) -> None:
        if self._exit_code is None:
            self._exit_code = exit_code
        for process in self._processes.values():
            with suppress(ProcessLookupError):
                process.send_signal(STOP)

    async def _keep(self, number: int) -> None:
        while self._exit_code is None:
            code = await self._live_once(number)
            if self._exit_code is not None:
                return
            if number not in self._have_run:  # It has said why.
                self._stop(code if code > 0 else 2)
                return
            how = f"signal {-code}" if code < 0 else f"exit code {code}"
            logger.warning("Worker %d has ended with %s, and is started again.", number, how)
            await asyncio.sleep(RESTART_PAUSE)

    async def _live_once(self, number: int) -> int:
        ours, theirs = socket.socketpair()
        with theirs:
            process = self._processes[number] = await self._start(number, theirs)
        if self._exit_code is not None:
            process.send_signal(STOP)
        lines, self._links[number] = await asyncio.open_connection(sock=ours, limit=LONGEST_LINE)
        hearing = self._tasks.create_task(self._hear(number, lines))
        try:
            return await process.wait()
        finally:
            hearing.cancel()
            self._links.pop(number).close()
            del self._processes[number]

    async def _start(self, number: int, link: socket.socket) -> asyncio.subprocess.Process:
        sockets = self._listener.fileno(), link.fileno()
        settings = " ".join(map(str, [number, int(not self._have_run), *sockets]))
        # The worker inherits the mask, so that Ctrl-C does not break into its imports.
        signal.pthread_sigmask(signal.SIG_BLOCK, OUTSIDE_SIGNALS)
        try:
            return await asyncio.create_subprocess_exec(
                *(sys.executable, *sys.orig_argv[1:]),
                env=self._environment | {VARIABLE: settings},
                cwd=self._folder,
                pass_fds=sockets,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, OUTSIDE_SIGNALS)

    async def _hear(self, number: int, lines: asyncio.StreamReader) -> None:
        with suppress(ConnectionError):
            async for line in lines:
                if line == RUNNING:
                    self._note_running(number)
                elif line.endswith(b"\n"):
                    for other, link in self._links.items():
                        # A worker that is frozen must not fill this process's memory.
                        if other != number and not link.transport.get_write_buffer_size():
                            link.write(line)

    def _note_running(self, number: int) -> None:
        """The first starts alone, so that an index is built, or a mistake reported, only once."""
        if number in self._have_run:
            return
        self._have_run.add(number)
        for other in range(1, self._count) if number == 0 else ():
            self._tasks.create_task(self._keep(other))
        if len(self._have_run) == self._count:
            self._on_running()
