"""The result of a run, as the SDK returns it and `--json` prints it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from hardwon.core.records import RunEnd, RunStart, Usage
from hardwon.errors import HardwonError


@dataclass(frozen=True)
class Tokens:
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cached_tokens: int = 0
    """The part of the input that was read from the provider's cache."""
    cache_write_tokens: int = 0
    """The part of the input that was written to it."""
    reasoning_tokens: int = 0
    """The part of the output that was reasoning."""

    @staticmethod
    def of(usage: Usage) -> Tokens:
        return Tokens(total_tokens=usage.total_tokens, **usage.model_dump(exclude={"cost"}))


@dataclass(frozen=True)
class ErrorInfo:
    type: str
    message: str


@dataclass(frozen=True)
class Result:
    """How a run ended: its status, its answer or error, and what it used."""

    id: str
    workflow_id: str
    status: str
    answer: str | None = None
    error: ErrorInfo | None = None
    usage: Tokens = field(default_factory=Tokens)
    duration_ms: int = 0
    cost: float | None = None
    """The cost in US dollars, or None if the price of a model is unknown."""
    structured: bool = False
    """Whether the answer is JSON."""

    @property
    def output(self) -> Any:
        """The answer as a Python value. It is parsed from JSON if a typed step, a tool or a fan-out produced it."""
        return json.loads(self.answer) if self.structured and self.answer is not None else self.answer

    @property
    def summary(self) -> str:
        """One sentence that says how the run ended."""
        return f"Run {self.id} {self.status}" + (f": {self.error.type}: {self.error.message}" if self.error else ".")

    @staticmethod
    def of(start: RunStart, end: RunEnd, answer: str | None) -> Result:
        """Build a result from a run's first and last journal entries, and the full text of its answer."""
        return Result(
            id=start.execution,
            workflow_id=start.workflow_id,
            status=end.status,
            answer=answer,
            error=ErrorInfo(end.failure.type, end.failure.message[:4000]) if end.failure else None,
            usage=Tokens.of(end.usage),
            duration_ms=milliseconds(start.time, end.time),
            cost=end.usage.cost,
            structured=end.structured,
        )

    @staticmethod
    def from_dict(data: dict[str, Any]) -> Result:
        return _result_adapter().validate_python(data)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class ChainFailed(HardwonError):
    """Raised when a run failed or was cancelled. Its `result` attribute has the details."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return self.result.summary


def milliseconds(started: float, ended: float) -> int:
    """Return the time between two timestamps. Each is cut to whole milliseconds first, as it is when shown."""
    return max(0, int(ended * 1000) - int(started * 1000))


@cache
def _result_adapter() -> TypeAdapter[Result]:
    return TypeAdapter(Result)
