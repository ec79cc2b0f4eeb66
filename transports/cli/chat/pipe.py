"""Reads messages from a pipe or a file, one a line."""

import asyncio
import threading
from concurrent.futures import Future

from holodeck import Runtime
from transports.messages import longest_message


class Pipe:
    """Standard input, when it is no terminal."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # Not `sys.stdin`: Python aborts if it exits while a thread is waiting on that.
        self._file = open(0, encoding="utf-8-sig", errors="surrogateescape", closefd=False)  # noqa: SIM115

    async def read(self) -> str:
        """The next line that is not blank. Raises `EOFError` after the last."""
        while not (line := await self._next()).strip():
            if not line:
                raise EOFError
        return line.removesuffix("\n")

    async def _next(self) -> str:
        """A pool's thread would keep the program from exiting until a line came."""
        line = Future[str]()
        line.set_running_or_notify_cancel()

        def read() -> None:
            try:
                line.set_result(self._line())
            except OSError as error:
                line.set_exception(error)

        threading.Thread(target=read, daemon=True).start()
        return await asyncio.wrap_future(line)

    def _line(self) -> str:
        """A line, of which no more is kept than shows that it is too long."""
        longest = longest_message(self._runtime.agent)
        line = rest = self._file.readline(longest + 1)
        while rest and not rest.endswith("\n"):
            rest = self._file.readline(longest)
        return line
