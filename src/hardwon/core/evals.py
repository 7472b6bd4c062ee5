"""An eval's names and records. A trial is one case under one variant. None of this holds a case's text."""

from __future__ import annotations

import re
import time
import uuid
from dataclasses import dataclass, field
from typing import Final, Literal

from hardwon.core import ids
from hardwon.core.records import Record, Usage

WORKFLOW: Final = "HardwonEvalWorkflow"
RUN_TRIAL: Final = "hardwon.run_trial"

_PREFIX = "eval-"


def new_id() -> str:
    return _PREFIX + ids.execution_id(time.time(), uuid.uuid4().hex).removeprefix("exec-")


def is_id(text: str) -> bool:
    return re.fullmatch(rf"{_PREFIX}\d{{1,15}}-[0-9a-z]{{6}}", text) is not None


@dataclass
class Cursor:
    """All that the workflow remembers."""

    trials: int
    concurrency: int
    history_events: int
    next: int = 0
    under_way: list[int] = field(default_factory=list)


class EvalPlan(Record):
    id: str
    time: float
    digest: str
    """Equal for two evals that do the same thing."""
    source: str
    cases: int
    variants: list[str]
    scorer: str
    concurrency: int

    @property
    def trials(self) -> int:
        return self.cases * len(self.variants)

    def place(self, trial: int) -> tuple[int, int]:
        """Return a trial's case and variant. Variants take turns, so a slow hour falls on all of them."""
        return divmod(trial, len(self.variants))

    def workflow_id(self, trial: int) -> str:
        case, variant = self.place(trial)
        return f"{self.id}-c{case + 1}-v{variant + 1}"


class Trial(Record):
    execution: str
    passed: bool
    scorer: str = ""
    """The digest of the code that gave the verdict, if that was the user's."""
    error: str | None
    """The type of failure of a run that did not complete."""
    usage: Usage
    duration_ms: int


class EvalEnd(Record):
    time: float
    status: Literal["completed", "cancelled"]
