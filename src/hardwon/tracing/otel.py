"""Converts hardwon's spans to OpenTelemetry spans."""

from __future__ import annotations

import json
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanKind, Status, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from hardwon.tracing import runtree
from hardwon.tracing.context import span_context
from hardwon.tracing.span import Attributes, Span

_SCOPE = InstrumentationScope("hardwon")
_MOST_METADATA = 80
"""The most metadata keys in a span. Collectors commonly keep only 128 attributes of a span."""


def resource() -> Resource:
    """Return the OpenTelemetry resource. The service is named "hardwon" unless the environment names it."""
    detected = Resource.create()
    named = not str(detected.attributes["service.name"]).startswith("unknown_service")
    return detected if named else detected.merge(Resource({"service.name": "hardwon"}))


def readable(span: Span, resource: Resource) -> ReadableSpan:
    """Convert a span to the form that OpenTelemetry's exporters take."""
    end = span.end or span.start
    events = [Event(event.name, event.attributes, _nanoseconds(event.time)) for event in span.events]
    status, attributes = Status(StatusCode.OK), _attributes(span)
    if failure := span.failure:
        status, attributes["error.type"] = Status(StatusCode.ERROR, failure.message or failure.type), failure.type
        details = {"type": failure.type, "message": failure.message, "stacktrace": failure.stack[-20_000:]}
        events.append(Event("exception", {f"exception.{k}": v for k, v in details.items() if v}, _nanoseconds(end)))
    carrier = TraceContextTextMapPropagator().extract({"traceparent": span.link or ""})
    caller = trace.get_current_span(carrier).get_span_context()
    return ReadableSpan(
        name=span.name,
        context=span_context(span.execution, span.position),
        parent=span_context(span.execution, span.parent.position) if span.parent else None,
        resource=resource,
        attributes=attributes,
        events=events,
        links=[Link(caller)] if span.link and caller.is_valid else [],
        kind=SpanKind.CLIENT if span.kind == "llm" else SpanKind.INTERNAL,
        status=status,
        start_time=_nanoseconds(span.start),
        end_time=_nanoseconds(end),
        instrumentation_scope=_SCOPE,
    )


def without_error_text(span: ReadableSpan) -> ReadableSpan:
    """Return a copy of a tool's own span that keeps each error's type, but not its message or stack."""
    events = [
        Event(event.name, {"exception.type": (event.attributes or {}).get("exception.type", "")}, event.timestamp)
        if event.name == "exception"
        else event
        for event in span.events
    ]
    return ReadableSpan(
        name=span.name,
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=span.attributes,
        events=events,
        links=span.links,
        kind=span.kind,
        status=Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


def _attributes(span: Span) -> Attributes:
    attributes: Attributes = {
        **span.attributes,
        "langsmith.span.kind": span.kind,
        "langsmith.span.tags": ",".join(span.tags),
        "langsmith.span.id": runtree.run_id(span),
        "langsmith.trace.id": runtree.run_id(span.path[0]),
        "langsmith.span.dotted_order": runtree.dotted_order(span),
    }
    if span.parent:
        attributes["langsmith.span.parent_id"] = runtree.run_id(span.parent)
    for key, value in list(span.metadata.items())[:_MOST_METADATA]:
        plain = isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 2**63)
        attributes[f"langsmith.metadata.{key}"] = value if plain else _json(value)
    for side, value in (("input", span.inputs), ("output", span.outputs)):
        if value is not None:
            attributes[f"{side}.value"] = _json(value)
            if span.kind == "llm":
                attributes[f"gen_ai.{side}.messages"] = _json(
                    [_genai_message(message) for message in value["messages"]]
                )
    return attributes


def _genai_message(message: dict[str, Any]) -> dict[str, Any]:
    """Convert a chat message to the form of OpenTelemetry's GenAI conventions."""
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    else:
        parts = [{"type": "text", "content": message["content"]}] if message["content"] else []
        parts += [{"type": "tool_call", "id": call["id"], **call["function"]} for call in message.get("tool_calls", ())]
    finish_reason = {"finish_reason": message["finish_reason"]} if "finish_reason" in message else {}
    return {"role": message["role"], "parts": parts, **finish_reason}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _nanoseconds(seconds: float) -> int:
    """Convert a time to nanoseconds, rounded to microseconds so that it matches LangSmith's `dotted_order`."""
    whole = int(seconds)
    return (whole * 1_000_000 + round((seconds - whole) * 1_000_000)) * 1000
