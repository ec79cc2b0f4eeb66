"""This process as one of `--workers`: its socket, and its link to the process that started it."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from holodeck import Agent

VARIABLE = "_HOLODECK_WORKER"
RUNNING = b"running\n"
LONGEST_LINE = 64 * 1024
OUTSIDE_SIGNALS = (signal.SIGINT, signal.SIGTERM)
STOP = getattr(signal, "SIGUSR1", signal.SIGTERM)
"""A terminal or a service manager may signal the whole group, and the parent then passes that on.
A worker that heeded both would take them for two signals, and not wait for its turns."""
_PROMETHEUS_PORT = "OTEL_EXPORTER_PROMETHEUS_PORT"


class Worker:
    """It ends when its parent does, as abruptly."""

    def __init__(self, number: int, is_first: int, listener: int, link: int) -> None:
        self.number = number
        self.is_first = bool(is_first)
        """Whether no worker has run before this one."""
        self.listener = socket.socket(fileno=listener)
        self.on_message: Callable[[Any], object] = lambda message: None
        """Hears, in another thread, what the other workers tell."""
        self._link = socket.socket(fileno=link)
        for each in (self.listener, self._link):
            each.set_inheritable(False)
        for each_signal in OUTSIDE_SIGNALS:
            signal.signal(each_signal, lambda *_: None)  # Subprocesses would inherit SIG_IGN.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, OUTSIDE_SIGNALS)
        threading.Thread(target=self._listen, name="holodeck-worker", daemon=True).start()

    def report_running(self) -> None:
        self._link.sendall(RUNNING)

    def tell_others(self, message: object) -> None:
        """A long message is dropped."""
        if len(line := msgspec.json.encode(message) + b"\n") < LONGEST_LINE:
            self._link.sendall(line)

    def with_own_metrics_port(self, agents: list[Agent]) -> list[Agent]:
        """Each worker has its own counters, so Prometheus scrapes each on the next port."""
        if (port := os.environ.get(_PROMETHEUS_PORT, "")).isdecimal():
            os.environ[_PROMETHEUS_PORT] = str(int(port) + self.number)

        def moved(agent: Agent) -> Agent:
            exporters = agent.observability.exporters
            own = replace(exporters.prometheus, port=exporters.prometheus.port + self.number)
            observability = replace(
                agent.observability, exporters=replace(exporters, prometheus=own)
            )
            return replace(agent, observability=observability)

        return [*map(moved, agents)]

    def _listen(self) -> None:
        with suppress(ConnectionError), self._link.makefile("rb") as lines:
            for line in lines:
                with suppress(msgspec.DecodeError, RuntimeError):  # The loop may have closed.
                    self.on_message(msgspec.json.decode(line))
        os.kill(os.getpid(), signal.SIGKILL)


@cache
def this_worker() -> Worker | None:
    """None in a server of one process. The first call must be on the main thread."""
    settings = os.environ.pop(VARIABLE, "")
    return Worker(*map(int, settings.split())) if settings else None
