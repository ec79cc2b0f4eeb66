"""Catches what is logged or printed while tools run, which could garble a screen or leak a key."""

import asyncio
import io
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from rich.text import Text

from transports.cli.terminal.console import err, out
from transports.cli.terminal.reporting import presentable, reported_to
from transports.cli.terminal.wording import cut

Take = Callable[[str], None]

_LONGEST_LINE = 1 << 16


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

    with reported_to(deliver), _prints_to(printed, printed):
        yield


def prints_aside() -> AbstractContextManager[None]:
    """What tools print goes to standard error, and so stays out of a command's result."""
    return _prints_to(_masking(sys.stderr), _masking(sys.stderr))


def prints_masked() -> AbstractContextManager[None]:
    """What tools print goes where they send it, without secrets and escape sequences."""
    return _prints_to(_masking(sys.stdout), _masking(sys.stderr))


def _masking(stream: TextIO) -> Take:
    return lambda text: print(presentable(text), end="", file=stream, flush=True)


@contextmanager
def _prints_to(take_output: Take, take_errors: Take) -> Iterator[None]:
    """Our own consoles keep the real streams."""
    out.file, err.file = out.file, err.file
    sinks = _Sink(take_output), _Sink(take_errors)
    output, errors = (io.TextIOWrapper(s, "utf-8", "replace", write_through=True) for s in sinks)
    try:
        with redirect_stdout(output), redirect_stderr(errors):
            yield
    finally:
        for sink in sinks:
            sink.pass_on()
        out.file = err.file = None  # type: ignore[assignment]


class _Sink(io.BytesIO):
    """Waits for the end of a line, since a secret that is written in pieces would not be found."""

    def __init__(self, take: Take) -> None:
        self._take = take
        self._held = bytearray()
        self._lock = threading.RLock()

    def write(self, data: Any) -> int:
        with self._lock:
            self._held += data
            if b"\n" in bytes(data) or len(self._held) > _LONGEST_LINE:
                self.pass_on()
        return len(data)

    def pass_on(self) -> None:
        with self._lock:
            held, self._held = self._held, bytearray()
            if held:
                self._take(held.decode(errors="replace"))

    def fileno(self) -> int:
        """A subprocess that is handed the stream writes to standard error."""
        return 2
