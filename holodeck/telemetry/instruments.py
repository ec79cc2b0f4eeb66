"""The tracer, metrics and logs that all of a runtime's sessions share."""

import logging
import re
from collections.abc import Callable, Iterable

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.logs import SeverityNumber
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from holodeck.config import Agent, redact
from holodeck.config.schema import Model
from holodeck.config.secrets import MASK
from holodeck.messages.views import Stats
from holodeck.telemetry.providers import Providers
from holodeck.telemetry.spans import SessionSpan

MAX_CAPTURED = 10_000

# By provider: `gen_ai.system`, and its successor `gen_ai.provider.name`.
_PROVIDER_NAMES = {
    "azure_openai": ("az.ai.openai", "azure.ai.openai"),
    "google": ("gcp.gemini",) * 2,
}
_CLOUD_NAMES = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai"}
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4.0**power for power in range(14)]


class Instruments:
    """Made only while telemetry is on."""

    def __init__(self, agent: Agent, stats: Callable[[], Stats]) -> None:
        self.agent = agent
        self._providers = providers = Providers(agent)
        self._patterns = [re.compile(p) for p in agent.observability.traces.redaction_patterns]
        self._closed = False
        self.tracer = providers.tracer
        self.attributes = {**self.of_model(agent.model), "gen_ai.agent.name": agent.name}
        meter = providers.meter
        self.turns = meter.create_counter("holodeck.turns", "{turn}", "Turns, by their ending")
        self.first_text = meter.create_histogram(
            "holodeck.turn.time_to_first_text", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self.duration = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self.tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKENS
        )
        self._observe(stats)
        self._forwarder = _Forwarder(self)
        logging.getLogger("holodeck").addHandler(self._forwarder)

    @staticmethod
    def of_model(model: Model) -> dict[str, str]:
        system, provider = _PROVIDER_NAMES.get(model.provider, (model.provider,) * 2)
        return {
            "gen_ai.system": system,
            "gen_ai.provider.name": _CLOUD_NAMES.get(model.auth_provider or "", provider),
            "gen_ai.request.model": model.name,
        }

    def session(self, session_id: str) -> SessionSpan:
        return SessionSpan(self, session_id)

    def traceparent(self, context: Context | None = None) -> str | None:
        """By default, that of the caller's present span."""
        carrier: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(carrier, context)
        return carrier.get("traceparent")

    def captured(self, text: str) -> str | None:
        """Content as a span may hold it: redacted, and only if the agent file asks."""
        return self.redacted(text) if self.agent.observability.traces.capture_content else None

    def redacted(self, text: str) -> str:
        # Cut twice: first to bound the patterns' work, well past what is kept.
        text = redact(self.agent, text)[: 2 * MAX_CAPTURED]
        for pattern in self._patterns:
            text = pattern.sub(MASK, text)
        return text[:MAX_CAPTURED]

    def log(self, level: str, body: str, span: trace.Span | None = None, **fields: str) -> None:
        levels = logging.getLevelNamesMapping()
        if levels.get(level, 0) >= levels[self.agent.observability.logs.level]:
            self._providers.logger.emit(
                context=trace.set_span_in_context(span, Context()) if span else None,
                severity_text=level,
                severity_number=SeverityNumber[
                    {"WARNING": "WARN", "CRITICAL": "FATAL"}.get(level, level)
                ],
                body=self.redacted(body),
                attributes=fields,
            )

    async def close(self) -> None:
        logging.getLogger("holodeck").removeHandler(self._forwarder)
        await self._providers.close()
        # An embedder's meter provider outlives the runtime, and keeps its callbacks.
        self._closed = True

    def _observe(self, stats: Callable[[], Stats]) -> None:
        def reading(
            pick: Callable[[Stats], int],
        ) -> list[Callable[[CallbackOptions], Iterable[Observation]]]:
            labels = {"gen_ai.agent.name": self.agent.name}
            return [lambda _: [] if self._closed else [Observation(pick(stats()), labels)]]

        meter = self._providers.meter
        gauge, counter = meter.create_observable_gauge, meter.create_observable_counter
        gauge("holodeck.sessions.live", reading(lambda now: now.busy + now.idle), "{session}")
        gauge("holodeck.sessions.busy", reading(lambda now: now.busy), "{session}")
        gauge("holodeck.messages.waiting", reading(lambda now: now.waiting), "{message}")
        counter("holodeck.restarts", reading(lambda now: now.restarts), "{restart}")
        counter("holodeck.refusals", reading(lambda now: now.refusals), "{refusal}")


class _Forwarder(logging.Handler):
    def __init__(self, instruments: Instruments) -> None:
        super().__init__()
        self._instruments = instruments

    def emit(self, record: logging.LogRecord) -> None:
        self._instruments.log(record.levelname, record.getMessage(), logger=record.name)
