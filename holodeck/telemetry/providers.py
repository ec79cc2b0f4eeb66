"""An embedder's global providers where there are any, and otherwise private ones."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from typing import TypeVar

from opentelemetry import logs, metrics, trace
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

from holodeck.config import Agent, redact
from holodeck.telemetry import exporters, is_real

SCOPE = "holodeck"
FLUSH_DEADLINE = 3.0

P = TypeVar("P")

log = logging.getLogger(__name__)


class Providers:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._config = config = agent.observability
        self._shutdowns: list[Callable[[], object]] = []
        self._resource = _resource(agent)
        self.meter = self._pick(
            config.metrics.enabled, metrics.get_meter_provider(), self._meters
        ).get_meter(SCOPE)
        self.tracer = self._pick(
            config.traces.enabled, trace.get_tracer_provider(), self._tracers
        ).get_tracer(SCOPE)
        self.logger = self._pick(
            config.logs.enabled, logs.get_logger_provider(), self._loggers
        ).get_logger(SCOPE)
        self._complaints = _Complaints(agent)
        if self._shutdowns:
            logging.getLogger("opentelemetry.exporter").addHandler(self._complaints)

    async def close(self) -> None:
        """Flush, but not to a collector that has already failed."""
        threads = [threading.Thread(target=stop, daemon=True) for stop in self._shutdowns]
        for thread in threads:
            thread.start()
        deadline = asyncio.get_running_loop().time() + FLUSH_DEADLINE
        while any(thread.is_alive() for thread in threads):
            if self._complaints.heard or asyncio.get_running_loop().time() > deadline:
                return  # The handler stays, to keep the threads that are left quiet.
            await asyncio.sleep(0.01)
        logging.getLogger("opentelemetry.exporter").removeHandler(self._complaints)

    def _pick(self, wanted: bool, global_provider: P, make: Callable[[], P]) -> P:
        own = self._config.enabled and wanted and not is_real(global_provider)
        return make() if own else global_provider

    def _tracers(self) -> trace.TracerProvider:
        config = self._config.traces
        sampler = ParentBasedTraceIdRatio(config.sample_rate) if config.sample_rate < 1 else None
        provider = TracerProvider(sampler, self._resource, shutdown_on_exit=False)
        queue = _unless_set("OTEL_BSP_MAX_QUEUE_SIZE", config.max_queue_size)
        batch = min(config.max_export_batch_size, config.max_queue_size)
        for exporter in exporters.pushing(self._config.exporters, "traces"):
            provider.add_span_processor(
                BatchSpanProcessor(
                    exporter,
                    max_queue_size=queue,
                    max_export_batch_size=_unless_set("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", batch),
                )
            )
        self._shutdowns.append(provider.shutdown)
        return provider

    def _meters(self) -> metrics.MeterProvider:
        config = self._config.exporters
        readers: list[MetricReader] = []
        if "prometheus" in exporters.chosen(config, "metrics"):
            reader, stop_serving = exporters.prometheus(config.prometheus)
            readers.append(reader)
            self._shutdowns.append(stop_serving)
        every = _unless_set("OTEL_METRIC_EXPORT_INTERVAL", self._config.metrics.export_interval_ms)
        readers += [
            PeriodicExportingMetricReader(exporter, every)
            for exporter in exporters.pushing(config, "metrics")
        ]
        provider = MeterProvider(readers, self._resource, shutdown_on_exit=False)
        self._shutdowns.append(provider.shutdown)
        return provider

    def _loggers(self) -> logs.LoggerProvider:
        provider = LoggerProvider(self._resource, shutdown_on_exit=False)
        for exporter in exporters.pushing(self._config.exporters, "logs"):
            provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
        self._shutdowns.append(provider.shutdown)
        return provider


class _Complaints(logging.Handler):
    """Turns the exporters' many complaints about a missing collector into one warning."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(logging.WARNING)
        self._agent = agent
        self.heard = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.heard:
            reason = redact(self._agent, record.getMessage())[:300]
            log.warning("Telemetry cannot be exported; is the collector running? %s", reason)
            self.heard = True


def _resource(agent: Agent) -> Resource:
    config = agent.observability
    from_variables = OTELResourceDetector().detect().attributes
    attributes = {SERVICE_NAME: agent.name, **from_variables, **config.resource_attributes}
    if config.service_name:
        attributes[SERVICE_NAME] = config.service_name
    return Resource.create(attributes)


def _unless_set(variable: str, value: int) -> int | None:
    """None has the SDK read the variable."""
    return None if os.environ.get(variable) else value
