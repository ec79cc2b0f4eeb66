"""Catches what is logged or printed while tools run, which would otherwise garble the screen."""

import asyncio
import io
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from rich.text import Text

from transports.cli.terminal.console import err, out
from transports.cli.terminal.reporting import presentable, reported_to
from transports.cli.terminal.wording import cut


@contextmanager
def asides_to(show: Callable[[Text], None], *, quiet: bool) -> Iterator[None]:
    """Errors, warnings and whatever tools print go to `show`, on the event loop."""
    loop, loop_thread = asyncio.get_running_loop(), threading.current_thread()

    def deliver(line: Text) -> None:
        if threading.current_thread() is loop_thread:
            show(line)
        elif not loop.is_closed():
            loop.call_soon_threadsafe(show, line)

    def printed(text: str) -> None:
        if not quiet and text.strip():
            deliver(Text(cut(presentable(text)).rstrip("\n"), "dim"))

    out.file, err.file = sys.stdout, sys.stderr
    stream = _lines_to(printed)
    with reported_to(deliver), redirect_stdout(stream), redirect_stderr(stream):
        yield


@contextmanager
def prints_aside() -> Iterator[None]:
    """What tools print goes to standard error, and so stays out of a command's result."""
    errors = sys.stderr
    stream = _lines_to(lambda text: print(presentable(text), end="", file=errors, flush=True))
    try:
        with redirect_stdout(stream):
            yield
    finally:
        stream.flush()


def _lines_to(take: Callable[[str], None]) -> io.TextIOWrapper:
    return io.TextIOWrapper(_Sink(take), "utf-8", "replace", line_buffering=True)


class _Sink(io.BytesIO):
    def __init__(self, take: Callable[[str], None]) -> None:
        self._take = take

    def write(self, data: Any) -> int:
        self._take(bytes(data).decode(errors="replace"))
        return len(data)

    def fileno(self) -> int:
        """A subprocess that is handed the stream writes to standard error."""
        return 2
