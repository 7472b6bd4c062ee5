"""A node of a run tree, and its ids. They come from its position, so every export of it is the same."""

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
    """The W3C traceparent of whoever started the run."""

    def __post_init__(self) -> None:
        # Workers' clocks differ a little, and a child that starts before its parent is refused.
        self.start = max(self.start, self.parent.start if self.parent else 0)
        self.end = self.end and max(self.end, self.start)

    @property
    def id(self) -> int:
        return span_id(self.execution, self.position)

    @property
    def path(self) -> list[Span]:
        """The root first, and this span last."""
        return [*(self.parent.path if self.parent else ()), self]
