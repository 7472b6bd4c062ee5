"""Defines the ids and the records of evals. None of these records holds a case's text."""

from __future__ import annotations

import re
import time
import uuid
from collections.abc import Mapping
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


def is_trial(metadata: Mapping[str, object]) -> bool:
    """Return whether a run's metadata says that an eval started the run."""
    return is_id(str(metadata.get("eval")))


@dataclass
class Cursor:
    """The whole state of an eval's workflow, which is carried across continue-as-new."""

    trials: int
    concurrency: int
    history_events: int
    next: int = 0
    under_way: list[int] = field(default_factory=list)


class EvalPlan(Record):
    """What an eval compares. Each case is tried under each variant, and each such pair is a trial."""

    id: str
    time: float
    digest: str
    """A digest that is equal for two evals that do the same work."""
    source: str
    cases: int
    variants: list[str]
    scorer: str
    concurrency: int

    @property
    def trials(self) -> int:
        return self.cases * len(self.variants)

    def place(self, trial: int) -> tuple[int, int]:
        """Return the indexes of a trial's case and variant.

        Consecutive trials alternate between the variants, so that a slow hour affects all variants equally.
        """
        return divmod(trial, len(self.variants))

    def workflow_id(self, trial: int) -> str:
        case, variant = self.place(trial)
        return f"{self.id}-c{case + 1}-v{variant + 1}"


class Trial(Record):
    """The result of one case under one variant."""

    execution: str
    passed: bool
    scorer: str = ""
    """The digest of the scorer's code, if the user wrote the scorer."""
    error: str | None
    """The failure type, if the run did not complete."""
    usage: Usage
    duration_ms: int


class EvalEnd(Record):
    time: float
    status: Literal["completed", "cancelled"]
