"""The `observability` section of an agent file."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from holodeck.config.keys import Key
from holodeck.config.section import EMPTY, Count, Fraction, Mistakes, Section

_Port = Annotated[int, Meta(ge=0, le=65535)]


class Traces(Section, frozen=True, kw_only=True):
    """Spans for turns, model calls and tools."""

    enabled: Annotated[bool, Key("Whether spans are exported.")] = True
    sample_rate: Annotated[Fraction, Key("The share of new traces that is kept.")] = 1.0
    capture_content: Annotated[bool, Key("Adds messages, arguments and results.")] = False
    redaction_patterns: Annotated[tuple[str, ...], Key("Regular expressions to mask.")] = ()
    max_queue_size: Annotated[Count, Key("The most spans that wait for export.")] = 2048
    max_export_batch_size: Annotated[Count, Key("The most spans in one export.")] = 512

    def mistakes(self) -> Mistakes:
        for pattern in self.redaction_patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                yield "redaction_patterns", f"{pattern!r} is not a regular expression: {error}."


class Metrics(Section, frozen=True, kw_only=True):
    """Counts and timings."""

    enabled: Annotated[bool, Key("Whether metrics are exported.")] = True
    export_interval_ms: Annotated[Count, Key("Milliseconds between exports.")] = 5000


class Logs(Section, frozen=True, kw_only=True):
    """The runtime's log records."""

    enabled: Annotated[bool, Key("Whether logs are exported.")] = True
    level: Annotated[
        Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"],
        Key("The least level that is exported."),
    ] = "INFO"


class Exporter(Section, frozen=True, kw_only=True):
    """What every exporter has."""

    enabled: Annotated[bool, Key("With false, the exporter is off.")] = True


class ConsoleExporter(Exporter, frozen=True, kw_only=True):
    """Prints telemetry."""


class OtlpExporter(Exporter, frozen=True, kw_only=True):
    """Sends telemetry to a collector."""

    endpoint: Annotated[str | None, Key("The collector's address.")] = None
    protocol: Annotated[Literal["grpc", "http"], Key("How it is reached.")] = "grpc"
    headers: Annotated[dict[str, str], Key("Headers to send with each export.")] = EMPTY
    timeout_ms: Annotated[Count, Key("Milliseconds for one export.")] = 30_000
    compression: Annotated[str | None, Key("Such as gzip.")] = None
    insecure: Annotated[bool | None, Key("Whether gRPC goes without TLS.")] = None


class PrometheusExporter(Exporter, frozen=True, kw_only=True):
    """Serves metrics to be scraped."""

    port: Annotated[_Port, Key("The port to listen on.")] = 8889
    host: Annotated[str, Key("The address to listen on.")] = "127.0.0.1"
    path: Annotated[str, Key("No effect: any path answers.")] = "/metrics"


class Exporters(Section, frozen=True, kw_only=True):
    """An exporter is on once the file has its section, unless that says `enabled: false`."""

    console: Annotated[ConsoleExporter, Key("Prints telemetry.")] = ConsoleExporter(enabled=False)
    otlp: Annotated[OtlpExporter, Key("Sends it to a collector.")] = OtlpExporter(enabled=False)
    prometheus: Annotated[PrometheusExporter, Key("Serves metrics to be scraped.")] = (
        PrometheusExporter(enabled=False)
    )


class Observability(Section, frozen=True, kw_only=True):
    """OpenTelemetry's traces, metrics and logs."""

    enabled: Annotated[bool, Key("Turns OpenTelemetry on.")] = False
    service_name: Annotated[str | None, Key("The service, if not the agent's name.")] = None
    resource_attributes: Annotated[dict[str, str], Key("Further attributes of the service.")] = (
        EMPTY
    )
    traces: Annotated[Traces, Key("Spans for turns, model calls and tools.")] = Traces()
    metrics: Annotated[Metrics, Key("Counts and timings.")] = Metrics()
    logs: Annotated[Logs, Key("The runtime's log records.")] = Logs()
    exporters: Annotated[Exporters, Key("Where telemetry goes.")] = Exporters()
