"""The rules for attempts at a tool call: whether to make one, and what follows a failed one. They do no I/O.

A call is *repeatable* if its tool is idempotent both in the run's snapshot and on this worker.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from hardwon.journal.attempts import NextAttempt
from hardwon.tools.executor import ToolOutcome

MOST_ERRORS = 3
"""A repeatable call fails for good at this many transient errors."""
MOST_ATTEMPTS = 10
"""Crashes count as attempts too, so a tool that kills its worker does not kill one worker after another for ever."""

UNKNOWN_ADVICE = (
    "Its outcome is unknown: it may have taken effect. Do not repeat it. Check another way, or tell the user."
)


class AttemptKind(Enum):
    """What kind of attempt comes next."""

    FIRST = auto()
    REPEAT = auto()
    """An earlier attempt met a transient error or was interrupted, and the call is repeatable."""
    INHERITED = auto()
    """The call is a tool step's, and was interrupted in the run that this run was copied from.

    A tool step has no model to find another way, so a person decides whether a call that is not repeatable is made.
    """
    NONE = auto()
    """An earlier attempt was interrupted and no other may follow, so the call's outcome stays unknown."""


@dataclass(frozen=True)
class TryAgain:
    """Temporal runs the activity again after a delay, in seconds."""

    delay: float


@dataclass(frozen=True)
class ReportError:
    """The error becomes the call's result, with advice for the model."""

    advice: str


@dataclass(frozen=True)
class ReportUnknown:
    """The error becomes the call's result, and a repeat of the call is refused because it may have had its effect."""

    advice: str


def next_attempt(slot: NextAttempt, *, repeatable: bool, is_copied_step: bool, run_began: float) -> AttemptKind:
    """Decide whether the free slot for an attempt is used. `is_copied_step` is true for a copied tool step's call."""
    if slot.interrupted:
        if is_copied_step and slot.number == 1 and slot.interrupted.time < run_began:
            return AttemptKind.INHERITED
        if not repeatable or slot.number >= MOST_ATTEMPTS:
            return AttemptKind.NONE
    return AttemptKind.REPEAT if slot.number else AttemptKind.FIRST


def after_failure(
    outcome: ToolOutcome, tool: str, *, repeatable: bool, earlier_errors: int
) -> TryAgain | ReportError | ReportUnknown:
    """Decide what follows an attempt that failed."""
    assert outcome.failure
    if outcome.unknown and not repeatable:
        return ReportUnknown(UNKNOWN_ADVICE)
    if outcome.ran and not repeatable:
        return ReportUnknown("Do not repeat this call.")
    if outcome.transient and repeatable and earlier_errors + 1 < MOST_ERRORS:
        return TryAgain(0.5 * 2**earlier_errors)
    if outcome.transient or outcome.unknown:
        return ReportError("The tool is in trouble, so try another way.")
    return ReportError(f"If the input was wrong, call {tool} again with a new input.")
