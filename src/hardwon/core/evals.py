"""Defines the ids and the records of evals. None of these records holds a case's text.

A batch is recorded as an eval with one variant, whose trials pass if their runs complete.
"""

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

Kind = Literal["eval", "batch"]


def new_id(kind: Kind = "eval") -> str:
    return kind + ids.execution_id(time.time(), uuid.uuid4().hex).removeprefix("exec")


def is_id(text: str) -> bool:
    """Return whether a text is the id of an eval or a batch."""
    return re.fullmatch(r"(eval|batch)-\d{1,15}-[0-9a-z]{6}", text) is not None


def kind_of(id: str) -> Kind:
    return "batch" if id.startswith("batch-") else "eval"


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
    output: str = ""
    """For a batch, a digest of its output file's path."""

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


class PracticeRun(Record):
    """A further attempt at a case that did not pass, made with a hint."""

    execution: str
    passed: bool
    usage: Usage


class Trial(Record):
    """The result of one case under one variant."""

    execution: str
    passed: bool
    score: float | None = None
    """The score from 0 to 1. Release 0.1 stored none."""
    scorer: str = ""
    """The digest of the scorer's code, if the user wrote the scorer, or of a judge's rubric and model."""
    error: str | None
    """The failure type, if the run did not complete."""
    usage: Usage
    duration_ms: int
    judging: Usage | None = None
    """What a judge used, on this run and on the practice runs."""
    judge_error: str | None = None
    """The failure type of the judge's run, if the judge gave no score."""
    practice: list[PracticeRun] = []


class EvalEnd(Record):
    time: float
    status: Literal["completed", "cancelled"]
