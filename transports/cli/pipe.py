"""Reads messages from a pipe or a file, one a line."""

from anyio import to_thread

from transports.cli.messages import MAX_LENGTH


class Pipe:
    def __init__(self) -> None:
        # Not `sys.stdin`: Python aborts if it exits while a thread is waiting on that.
        self._file = open(0, encoding="utf-8-sig", errors="surrogateescape", closefd=False)  # noqa: SIM115

    async def read(self) -> str:
        """The next line that is not blank. Raises `EOFError` after the last."""
        while not (line := await to_thread.run_sync(self._line, abandon_on_cancel=True)).strip():
            if not line:
                raise EOFError
        return line.removesuffix("\n")

    def _line(self) -> str:
        """A line, of which no more is kept than shows that it is too long."""
        line = rest = self._file.readline(MAX_LENGTH + 1)
        while rest and not rest.endswith("\n"):
            rest = self._file.readline(MAX_LENGTH)
        return line
