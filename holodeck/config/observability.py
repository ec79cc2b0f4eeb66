"""The `observability` section of an agent file."""

import re
from typing import Annotated, Literal

from msgspec import Meta, field

from holodeck.config.section import Count, Fraction, Mistakes, Section


class Traces(Section, frozen=True, kw_only=True):
    enabled: bool = True
    sample_rate: Fraction = 1.0
    capture_content: bool = False
    redaction_patterns: tuple[str, ...] = ()
    max_queue_size: Count = 2048
    max_export_batch_size: Count = 512

    def mistakes(self) -> Mistakes:
        for pattern in self.redaction_patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                yield "redaction_patterns", f"{pattern!r} is not a regular expression: {error}."


class Metrics(Section, frozen=True, kw_only=True):
    enabled: bool = True
    export_interval_ms: Count = 5000


class Logs(Section, frozen=True, kw_only=True):
    enabled: bool = True
    level: Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"] = "INFO"


class Exporter(Section, frozen=True, kw_only=True):
    enabled: bool = True


class ConsoleExporter(Exporter, frozen=True, kw_only=True):
    pass


class OtlpExporter(Exporter, frozen=True, kw_only=True):
    endpoint: str | None = None
    protocol: Literal["grpc", "http"] = "grpc"
    headers: dict[str, str] = field(default_factory=dict)
    timeout_ms: Count = 30_000
    compression: str | None = None
    insecure: bool | None = None


class PrometheusExporter(Exporter, frozen=True, kw_only=True):
    port: Annotated[int, Meta(ge=0, le=65535)] = 8889
    host: str = "127.0.0.1"
    path: str = "/metrics"


class Exporters(Section, frozen=True, kw_only=True):
    """An exporter is on once the file has its section, unless that says `enabled: false`."""

    console: ConsoleExporter = ConsoleExporter(enabled=False)
    otlp: OtlpExporter = OtlpExporter(enabled=False)
    prometheus: PrometheusExporter = PrometheusExporter(enabled=False)


class Observability(Section, frozen=True, kw_only=True):
    enabled: bool = False
    service_name: str | None = None
    resource_attributes: dict[str, str] = field(default_factory=dict)
    traces: Traces = Traces()
    metrics: Metrics = Metrics()
    logs: Logs = Logs()
    exporters: Exporters = Exporters()
