"""Lets the turn that a request starts join its caller's trace."""

from contextlib import AbstractContextManager, nullcontext

from blacksheep import Request


def callers_trace(request: Request) -> AbstractContextManager[object]:
    if not (header := request.get_first_header(b"traceparent")):
        return nullcontext()
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    if trace.get_current_span().is_recording():  # An outer app has already joined it.
        return nullcontext()
    context = TraceContextTextMapPropagator().extract({"traceparent": header.decode("latin-1")})
    return trace.use_span(trace.get_current_span(context))
