"""Defines a span of a run's trace. Its ids are derived from its position, so every export gives the same ids."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from hardwon.core import ids
from hardwon.core.position import Position
from hardwon.core.records import Failure

Attributes = dict[str, str | int | float | bool | list[str]]


def trace_id(execution: str) -> int:
    return int(ids.digest("trace", execution), 16)


def span_id(execution: str, position: Position) -> int:
    return int(ids.digest("span", execution, position)[:16], 16)


@dataclass(frozen=True)
class Event:
    name: str
    time: float
    attributes: Attributes


@dataclass
class Span:
    """A run, step or call with its timing and content, in a form that does not depend on the tracing backend."""

    execution: str
    position: Position
    parent: Span | None
    name: str
    kind: Literal["chain", "llm", "tool", "retriever"]
    start: float
    end: float | None
    attributes: Attributes = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Any] | None = None
    outputs: dict[str, Any] | None = None
    """Inputs and outputs are None unless content was asked for."""
    failure: Failure | None = None
    events: list[Event] = field(default_factory=list)
    link: str | None = None
    """The W3C `traceparent` of the code that started the run."""

    def __post_init__(self) -> None:
        # Workers' clocks differ a little, and a backend may refuse a span that starts before its parent.
        self.start = max(self.start, self.parent.start if self.parent else 0)
        self.end = self.end and max(self.end, self.start)

    @property
    def id(self) -> int:
        return span_id(self.execution, self.position)

    @property
    def path(self) -> list[Span]:
        """Return the spans from the root of the trace down to this one."""
        return [*(self.parent.path if self.parent else ()), self]
