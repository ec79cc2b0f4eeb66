"""OpenTelemetry for one runtime. While it is off, nothing of OpenTelemetry is even imported."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from anyio import to_thread
from msgspec.structs import replace

from holodeck.config import Agent
from holodeck.messages.views import Stats

if TYPE_CHECKING:
    from holodeck.telemetry.instruments import Instruments


class Telemetry:
    def __init__(self, agent: Agent, stats: Callable[[], Stats]) -> None:
        self._agent = agent
        self._stats = stats
        self.instruments: Instruments | None = None

    async def open(self) -> None:
        if self._agent.observability.enabled or _embedder_has_providers():
            module = await to_thread.run_sync(import_module, "holodeck.telemetry.instruments")
            self.instruments = await to_thread.run_sync(
                module.Instruments, self._agent, self._stats
            )

    def follow(self, agent: Agent) -> None:
        """Take up a reloaded agent's secrets. What is exported, and where to, stays."""
        if self.instruments:
            self.instruments.agent = replace(agent, observability=self._agent.observability)

    async def close(self) -> None:
        if instruments := self.instruments:
            self.instruments = None
            await instruments.close()


def _embedder_has_providers() -> bool:
    traces, metrics = (
        sys.modules.get("opentelemetry.trace"),
        sys.modules.get("opentelemetry.metrics"),
    )
    return bool(
        (traces and is_real(traces.get_tracer_provider()))
        or (metrics and is_real(metrics.get_meter_provider()))
    )


def is_real(provider: object) -> bool:
    """Whether a global provider is more than the placeholder that the API starts with."""
    return not type(provider).__name__.lstrip("_").startswith(("Proxy", "NoOp"))
