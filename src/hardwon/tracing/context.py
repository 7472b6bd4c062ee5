"""Connects a run's trace to the spans that tools and callers create."""

from __future__ import annotations

from contextlib import AbstractContextManager

from opentelemetry import trace
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from hardwon.core.position import Position
from hardwon.tracing.span import span_id, trace_id


def span_context(execution: str, position: Position, *, sampled: bool = True) -> SpanContext:
    flags = TraceFlags(TraceFlags.SAMPLED if sampled else TraceFlags.DEFAULT)
    return SpanContext(trace_id(execution), span_id(execution, position), is_remote=False, trace_flags=flags)


def inside(execution: str, position: Position, *, sampled: bool) -> AbstractContextManager[object]:
    """Make a call's span the current span, so that a tool's own spans become its children.

    The call's span itself is exported later, from the journal.
    """
    return trace.use_span(NonRecordingSpan(span_context(execution, position, sampled=sampled)))


def current_traceparent() -> str | None:
    """Return the W3C `traceparent` header of the current span, if there is one."""
    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent")
