"""Turns signals into an orderly end, so that the runtime closes and keeps the text so far."""

import asyncio
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import anyio


class SignalError(Exception):
    """Ctrl-C, or another signal, asks the program to stop."""

    def __init__(self, number: int = signal.SIGINT) -> None:
        self.number = number
        self.exit_code = 128 + number


class Signals:
    """Handles SIGINT, SIGTERM and SIGHUP until the running loop closes.

    Unless somebody attends, Ctrl-C ends the whole work and not one step of it.
    """

    def __init__(self, *, attended: bool) -> None:
        self._attended = attended
        self._whole = anyio.CancelScope()
        self._step: anyio.CancelScope | None = None
        self._cause: BaseException | None = None
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, self._receive, number)

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """The work that a signal or `stop` ends, by raising its cause."""
        with self._whole:
            yield
        if self._cause:
            raise self._cause

    @contextmanager
    def interruptible(self) -> Iterator[anyio.CancelScope]:
        """A step that Ctrl-C cancels without ending the work."""
        try:
            with anyio.CancelScope() as self._step:
                yield self._step
        finally:
            self._step = None

    def stop(self, cause: BaseException) -> None:
        self._cause = self._cause or cause
        self._whole.cancel()

    def _receive(self, number: int) -> None:
        if number == signal.SIGINT and self._attended and self._step:
            self._step.cancel()
            return
        if number == signal.SIGHUP:
            # Writing to a closed terminal fails, and nothing may get in the way of closing.
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, 1)
            os.dup2(nowhere, 2)
        self.stop(SignalError(number))
