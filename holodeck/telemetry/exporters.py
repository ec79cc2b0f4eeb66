"""The exporters that the agent file, or else the standard `OTEL_*` variables, ask for."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, Literal

from opentelemetry.sdk.logs.export import ConsoleLogRecordExporter
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, MetricReader
from opentelemetry.sdk.trace.export import ConsoleSpanExporter

from holodeck.config.observability import Exporters, OtlpExporter, PrometheusExporter
from holodeck.messages.errors import ConfigError
from holodeck.system import extras

Signal = Literal["traces", "metrics", "logs"]

_CONSOLE: dict[Signal, Callable[..., Any]] = {
    "traces": ConsoleSpanExporter,
    "metrics": ConsoleMetricExporter,
    "logs": ConsoleLogRecordExporter,
}
_OTLP: dict[Signal, tuple[str, str]] = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
    "logs": ("log_exporter", "OTLPLogExporter"),
}


def chosen(config: Exporters, signal: Signal) -> set[str]:
    """With no word from the file or the environment, it is the console."""
    in_file = {name for name in config.__struct_fields__ if getattr(config, name).enabled}
    if named := os.environ.get(f"OTEL_{signal.upper()}_EXPORTER"):
        return {name.strip().lower() for name in named.split(",")}
    return in_file or {"otlp" if _otlp_variable(signal, "ENDPOINT") else "console"}


def pushing(config: Exporters, signal: Signal) -> list[Any]:
    names = chosen(config, signal)
    # Standard output is for replies.
    exporters = [_CONSOLE[signal](out=sys.stderr)] if "console" in names else []
    return [*exporters, _otlp(config.otlp, signal)] if "otlp" in names else exporters


def prometheus(config: PrometheusExporter) -> tuple[MetricReader, Callable[[], None]]:
    """A reader whose metrics are being served, and what stops that."""
    extras.require("otel", "prometheus_client", "The Prometheus exporter", ConfigError)
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from prometheus_client import CollectorRegistry, start_http_server

    host, port = config.host, config.port
    if not config.enabled:
        host = os.environ.get("OTEL_EXPORTER_PROMETHEUS_HOST", host)
        port = int(os.environ.get("OTEL_EXPORTER_PROMETHEUS_PORT", port))
    registry = CollectorRegistry()
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise ConfigError(
            f"The Prometheus exporter cannot listen on {host}:{port}: {error.strerror}."
        ) from None

    def stop() -> None:
        server.shutdown()
        server.server_close()

    return PrometheusMetricReader(registry=registry), stop


def _otlp(config: OtlpExporter, signal: Signal) -> Any:
    """Whatever is left None, the exporter takes from its own variables."""
    extras.require("otel", "grpc", "The OTLP exporter", ConfigError)
    protocol = (not config.enabled and _otlp_variable(signal, "PROTOCOL")) or config.protocol
    protocol = "http" if protocol.startswith("http") else "grpc"
    package = f"opentelemetry.exporter.otlp.proto.{protocol}"
    options: dict[str, Any] = {
        "endpoint": config.endpoint,
        "headers": {name.lower(): value for name, value in config.headers.items()} or None,
        "timeout": None if _otlp_variable(signal, "TIMEOUT") else config.timeout_ms / 1000,
    }
    if protocol == "grpc":
        options["insecure"] = config.insecure
    elif config.endpoint:
        base = config.endpoint.rstrip("/")
        for other in _OTLP:
            base = base.removesuffix(f"/v1/{other}")
        options["endpoint"] = f"{base}/v1/{signal}"
    if (compression := (config.compression or "none").capitalize()) in ("Gzip", "Deflate"):
        kinds = import_module("grpc" if protocol == "grpc" else package).Compression
        options["compression"] = kinds[compression]
    elif compression != "None":
        raise ConfigError("observability.exporters.otlp.compression is gzip, deflate or none.")
    module, name = _OTLP[signal]
    return getattr(import_module(f"{package}.{module}"), name)(**options)


def _otlp_variable(signal: Signal, name: str) -> str | None:
    specific = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}")
    return specific or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")
