"""The journal's records of what people and scorers teach. They belong to no run, because they outlive runs."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field

from hardwon.core.records import Example, Record

SHARED = ""
"""The scope under which a shared example or lesson is stored. No caller can name it, and every scope reads it."""
GOOD = 0.5
"""The lowest score that counts as good. Any lower score is recorded as a failure."""
CONFIRMED = 0.8
"""The lowest score that makes a run an example."""

_ID = re.compile(r"(?:feedback|example|failure|cluster|withdrawal)-[0-9a-z-]{1,64}")
_FEEDBACK = "feedback-"


class Feedback(Record):
    """A person's or a scorer's judgement of a run."""

    execution: str
    score: float
    comment: str = ""
    correction: str | None = None
    reason: str = ""
    """A scorer's reason. It groups bad answers, and no model is shown it."""
    by: str | None = None
    run_time: float
    """When the run started. It and the next two fields serve statistics, which outlive the run."""
    holdout: bool | None = None
    is_counted: bool = True
    """False if the score says nothing about learning: the run had a hint, or its caller turned lessons off."""
    wrong_answer: str | None = None
    """For a bad score, a digest of the task and the answer. An older example with that digest is no longer given."""
    wrong_shared_answer: str | None = None
    """The digest that a shared example would have, followed by the scope that is no longer given such an example."""


class Pattern(Record):
    """A bad answer or a person's lesson, which becomes a `failure_pattern` in the graph."""

    id: str
    cluster: str
    scope: str
    type: str
    message: str
    signature: str
    request: str
    lesson: str = ""
    """The text that later runs are given. A pattern without one is only counted."""
    tool: str | None = None
    agent: str | None = None


class Teaching(Record):
    """The feedback on one run with what it teaches, or one imported example, or one lesson that a person wrote."""

    kind: Literal["teaching"] = "teaching"
    id: str
    time: float
    scopes: list[str]
    """The scopes that its text came from. The first is the run's own."""
    source: str | None = None
    """The name of the data set that it came from."""
    was_shared: bool = False
    """Whether this version or an earlier one was given to every scope."""
    feedback: Feedback | None = None
    examples: list[Example] = []
    patterns: list[Pattern] = []

    @property
    def stays(self) -> bool:
        """Whether retention keeps it, which it does if a person wrote, imported or shared it."""
        shared = any(example.scope == SHARED for example in self.examples)
        return self.feedback is None or shared or any(pattern.scope == SHARED for pattern in self.patterns)

    def without(self, ids: Collection[str]) -> Teaching | None:
        """Return the record without the named examples, patterns or clusters, or None if nothing is left of it."""
        if self.id in ids:
            return None
        update: dict[str, object] = {"examples": [example for example in self.examples if example.id not in ids]}
        if self.feedback and any(pattern.id in ids or pattern.cluster in ids for pattern in self.patterns):
            update |= {"patterns": [], "feedback": self.feedback.model_copy(update={"comment": "", "reason": ""})}
        return self.model_copy(update=update)

    def withdrawn(self) -> Teaching | None:
        """Return the record with only its feedback, which then teaches nothing. None if it has no feedback."""
        if self.feedback is None:
            return None
        counted = [pattern.model_copy(update={"lesson": ""}) for pattern in self.patterns if pattern.scope != SHARED]
        feedback = self.feedback.model_copy(update={"wrong_answer": None, "wrong_shared_answer": None})
        return self.model_copy(update={"examples": [], "patterns": counted, "feedback": feedback})


class LessonEdit(Record):
    """A person's wording of a cluster's lesson, and whether the person retired it. Its id is the cluster's."""

    kind: Literal["edit"] = "edit"
    id: str
    time: float
    scopes: list[str]
    lesson: str | None = None
    worded_at: float | None = None
    """When the wording was last set, which resets the counts of how well the lesson works."""
    retired: bool = False


class Withdrawal(Record):
    """Names runs whose own lessons and approaches are no longer given."""

    kind: Literal["withdrawal"] = "withdrawal"
    id: str
    time: float
    scopes: list[str] = []
    executions: list[str]


Taught = Annotated[Teaching | LessonEdit | Withdrawal, Field(discriminator="kind")]


def is_id(text: str) -> bool:
    """Return whether a text has the form of the id of one of these records, or of an example or a lesson."""
    return _ID.fullmatch(text) is not None


def feedback_id(execution: str) -> str:
    return _FEEDBACK + execution


def execution_of(id: str) -> str | None:
    """Return the run that a record is feedback on, or None if the record is something else."""
    return id.removeprefix(_FEEDBACK) if id.startswith(_FEEDBACK) else None
