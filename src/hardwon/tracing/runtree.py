"""Converts hardwon's spans to LangSmith's run objects."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from hardwon.tracing.span import Span


def run_id(span: Span) -> str:
    """Return a span's LangSmith run id. LangSmith derives it the same way, by padding the span's id with zeros."""
    return str(UUID(int=span.id))


def dotted_order(span: Span) -> str:
    """Return LangSmith's sort key for a span: the start time and the id of each span from the root down to it."""
    return ".".join(
        f"{datetime.fromtimestamp(ancestor.start, UTC):%Y%m%dT%H%M%S%fZ}{run_id(ancestor)}" for ancestor in span.path
    )


def run_object(span: Span) -> dict[str, Any]:
    tokens = [span.attributes.get(f"gen_ai.usage.{kind}_tokens") for kind in ("input", "output", "total")]
    return {
        "id": run_id(span),
        "trace_id": run_id(span.path[0]),
        "parent_run_id": run_id(span.parent) if span.parent else None,
        "dotted_order": dotted_order(span),
        "name": span.name,
        "run_type": span.kind,
        "start_time": _time(span.start),
        "end_time": span.end and _time(span.end),
        "status": _status(span),
        "error": span.failure and f"{span.failure.type}: {span.failure.message}",
        "inputs": span.inputs or {},
        "outputs": span.outputs,
        "events": [
            {"name": event.name, "time": _time(event.time), "kwargs": event.attributes} for event in span.events
        ],
        "tags": span.tags,
        "extra": {"metadata": span.metadata},
        **dict(zip(("prompt_tokens", "completion_tokens", "total_tokens"), tokens, strict=True)),
    }


def _status(span: Span) -> str:
    if span.failure:
        return "error"
    return "success" if span.end else "pending"


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")
