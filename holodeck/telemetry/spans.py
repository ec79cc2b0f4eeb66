"""Session, turn, model-call and tool spans by the GenAI conventions, made from a turn's events.

Backends know nothing of them. A model call ends with its token usage, and began when the turn did
or when its last running tool finished. A reply that broke has a usage too, so a call is recorded
only once the next event has shown whether it failed.
"""

import json
import time
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from holodeck.config.schema import Model
from holodeck.journal.runs import TurnLog
from holodeck.messages.errors import (
    BackendError,
    BackendTimeoutError,
    BudgetExceededError,
    HookError,
)
from holodeck.messages.events import (
    Event,
    Handoff,
    ToolFinished,
    ToolPaused,
    ToolStarted,
    ToolSuspended,
    TurnEnded,
)
from holodeck.messages.values import HookRun, TokenUsage

if TYPE_CHECKING:
    from holodeck.telemetry.instruments import Instruments

_MODELS_FAULTS = (BackendError.code, BackendTimeoutError.code)


class SessionSpan:
    """From an actor's waking to its sleep."""

    def __init__(self, instruments: "Instruments", session_id: str) -> None:
        self._instruments = instruments
        self._attributes = instruments.attributes | {"gen_ai.conversation.id": session_id}
        self._span = instruments.tracer.start_span(
            f"session {instruments.agent.name}", Context(), attributes=self._attributes
        )

    def turn(self, log: TurnLog, traceparent: str | None) -> "TurnSpan":
        """A child of the caller's span if there is one, linked to the session's."""
        carrier = {"traceparent": traceparent} if traceparent else {}
        caller = trace.get_current_span(TraceContextTextMapPropagator().extract(carrier))
        traced = caller.get_span_context().is_valid
        span = self._instruments.tracer.start_span(
            f"invoke_agent {self._instruments.agent.name}",
            trace.set_span_in_context(caller if traced else self._span, Context()),
            attributes=self._attributes
            | {"gen_ai.operation.name": "invoke_agent", "holodeck.turn.id": log.id},
            links=[Link(self._span.get_span_context())] if traced else None,
        )
        return TurnSpan(self._instruments, log, span, self._attributes)

    def end(self) -> None:
        self._span.end()


class TurnSpan:
    """A turn in this process, with its model calls and tool calls as children."""

    def __init__(
        self, instruments: "Instruments", log: TurnLog, span: Span, attributes: dict[str, str]
    ) -> None:
        self._instruments = instruments
        self._log = log
        self._span = span
        self._attributes = attributes
        self._inside = trace.set_span_in_context(span, Context())
        self._began_at = time.time_ns()
        self._asked_at: int | None = self._began_at
        self._model = instruments.agent.model
        self._answered: tuple[TokenUsage, int] | None = None
        """The usage of the model call that is yet to be recorded, and when it came."""
        self._spoke = False
        self._tools: dict[str, Span] = {}
        if message := log.accepted.message:
            self._capture_message("gen_ai.input.messages", "user", message.content)
        for run in log.accepted.screening.hooks if log.accepted.screening else ():
            self.on_hook(run)

    def current(self) -> AbstractContextManager[object]:
        """Makes the spans of a backend or a tool children of this turn."""
        return trace.use_span(self._span, record_exception=False, set_status_on_exception=False)

    def on_text(self) -> None:
        if self._answered:
            self._end_model_call()
        if not self._spoke:
            self._spoke = True
            waited = (time.time_ns() - self._began_at) / 1e9
            self._instruments.first_text.record(waited, self._instruments.attributes)

    def on_usage(self, usage: TokenUsage) -> None:
        if self._answered:
            self._end_model_call()
        self._answered = usage, time.time_ns()

    def on_attempt(self, attempt: int, cause: str) -> None:
        """The last attempt has failed with the code `cause`, and another starts."""
        self._fail_model_call(cause)
        self._span.add_event("attempt", {"holodeck.turn.attempt": attempt, "error.type": cause})

    def on_asking(self, model: Model) -> None:
        """An attempt starts. In a team, the turn's span is named for its latest agent."""
        if self._answered:
            self._end_model_call()
        self._model, self._asked_at = model, time.time_ns()
        if agent := self._log.agent:
            self._attributes = self._attributes | {"gen_ai.agent.name": agent}
            self._span.update_name(f"invoke_agent {agent}")
            self._span.set_attributes(
                {"gen_ai.agent.name": agent, **self._instruments.of_model(model)}
            )

    def on_hook(self, run: HookRun) -> None:
        attributes = {"holodeck.hook.when": run.when, "holodeck.hook.outcome": run.outcome}
        span = self._instruments.tracer.start_span(
            f"hook {run.name}",
            self._inside,
            attributes={**self._attributes, **attributes},
            start_time=round(run.at * 1e9),
        )
        if run.call_id:
            span.set_attribute("gen_ai.tool.call.id", run.call_id)
        if run.text:
            self._capture(span, "holodeck.hook.text", run.text)
        error = HookError.code if run.outcome == "failed" else None
        _end(span, error, at=round((run.at + run.duration) * 1e9))

    def traceparent(self, call_id: str) -> str | None:
        """Makes a child agent's turn a child of the call to it."""
        span = self._tools.get(call_id, self._span)
        return self._instruments.traceparent(trace.set_span_in_context(span, Context()))

    def on_event(self, event: Event) -> None:
        if self._answered and not (isinstance(event, TurnEnded) and event.failure):
            self._end_model_call()
        match event:
            case ToolStarted(agent=None):  # A child's call has its span under the child's.
                self._start_tool(event)
            case ToolSuspended():
                self._span.add_event("tool suspended", {"gen_ai.tool.name": event.name})
                self._asked_at = None
            case ToolPaused() if span := self._tools.pop(event.call_id, None):
                span.end()
            case Handoff():
                self._span.add_event("handoff", {"gen_ai.agent.name": event.agent})
            case ToolFinished() if span := self._tools.pop(event.call_id, None):
                self._capture(span, "gen_ai.tool.call.result", event.result)
                _end(span, "tool_error" if event.is_error else None)
                self._asked_at = None if self._tools else time.time_ns()
            case TurnEnded():
                self._end_turn(event)

    def abandon(self, code: str | None) -> None:
        """Without an error's `code`, the turn only waits in the store."""
        if code:
            self._fail_model_call(code)
        for span in [*self._tools.values(), self._span]:
            _end(span, code)

    def _start_tool(self, event: ToolStarted) -> None:
        self._asked_at = None
        span = self._tools[event.call_id] = self._instruments.tracer.start_span(
            f"execute_tool {event.name}",
            self._inside,
            attributes=self._attributes
            | {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": event.name,
                "gen_ai.tool.call.id": event.call_id,
            },
        )
        arguments = json.dumps(event.arguments, ensure_ascii=False)
        self._capture(span, "gen_ai.tool.call.arguments", arguments)

    def _fail_model_call(self, code: str) -> None:
        """A turn that one of our limits stops has no request under way."""
        is_asking = self._asked_at and not self._log.run.is_workflow
        if self._answered:
            self._end_model_call(code if code in _MODELS_FAULTS else None)
        elif is_asking and code not in (BudgetExceededError.code, HookError.code):
            self._end_model_call(code)
        self._asked_at = None

    def _end_model_call(self, error: str | None = None) -> None:
        instruments, (usage, now) = self._instruments, self._answered or (None, time.time_ns())
        self._answered = None
        asked_at, self._asked_at = self._asked_at or now, now
        operation = {"gen_ai.operation.name": "chat", **instruments.of_model(self._model)}
        span = instruments.tracer.start_span(
            f"chat {self._model.name}",
            self._inside,
            SpanKind.CLIENT,
            self._attributes | operation,
            start_time=asked_at,
        )
        labels, outcome = instruments.attributes | operation, {"error.type": error} if error else {}
        instruments.duration.record((now - asked_at) / 1e9, labels | outcome)
        if usage:
            span.set_attributes(_usage(usage))
            for kind, count in [
                ("input", usage.prompt_tokens),
                ("output", usage.completion_tokens),
            ]:
                instruments.tokens.record(count, labels | {"gen_ai.token.type": kind})
        _end(span, error, at=now)

    def _end_turn(self, ending: TurnEnded) -> None:
        instruments, failure = self._instruments, ending.failure
        code = failure.code if failure else None
        if ending.status in ("failed", "cancelled", "interrupted"):
            self._fail_model_call(code or ending.status)
        self._capture_message("gen_ai.output.messages", "assistant", self._log.text)
        status: dict[str, str] = {"holodeck.turn.status": ending.status}
        self._span.set_attributes({**_usage(ending.tokens_used), **status})
        if ending.finish_reason:
            self._span.set_attribute("gen_ai.response.finish_reasons", [ending.finish_reason])
        if not self._log.accepted.origin:
            instruments.turns.add(1, instruments.attributes | status)
        # A provider's reason can quote what it was sent.
        reason = instruments.captured(failure.message) if failure else None
        instruments.log(
            "ERROR" if failure else "INFO",
            ": ".join(filter(None, [f"Turn {ending.status}", reason or code])),
            self._span,
            **self._attributes,
        )
        _end(self._span, code, reason)

    def _capture(self, span: Span, name: str, text: str) -> None:
        if (content := self._instruments.captured(text)) is not None:
            span.set_attribute(name, content)

    def _capture_message(self, name: str, role: str, text: str) -> None:
        if (content := self._instruments.captured(text)) is not None:
            message = {"role": role, "parts": [{"type": "text", "content": content}]}
            self._span.set_attribute(name, json.dumps([message], ensure_ascii=False))


def _usage(usage: TokenUsage) -> dict[str, int]:
    parts = {
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
    return {
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
        **{name: count for name, count in parts.items() if count},
    }


def _end(span: Span, error: str | None, reason: str | None = None, at: int | None = None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR, reason)
    span.end(at)
