"""Finds where a run failed, and the steps and items whose failure it went on from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from hardwon.core.position import ROOT, Kind, Position
from hardwon.core.records import Failure
from hardwon.journal.counting import turn_number
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.util.formatting import count


@dataclass(frozen=True)
class FailurePoint:
    """A failure, with the place at which it began."""

    position: Position
    """The call that failed, or else the last call or the frame of the innermost step that failed."""
    step: str
    turn: int | None
    failure: Failure


def run_failure(tree: RunTree) -> FailurePoint | None:
    """Return where a failed run failed, or None if it did not fail or no step was under way."""
    if tree.end is None or tree.end.status != "failed" or tree.end.failure is None:
        return None
    below = tree.children()
    step = _cause(below.get(ROOT, []), tree.end.failure)
    return _locate(step, tree.end.failure, below) if step else None


def tolerated_failures(tree: RunTree) -> dict[Position, FailurePoint]:
    """Return the failed items whose errors were collected, and the failed steps that the run went on from."""
    below, steps = tree.children(), {step.frame: step for step in tree.steps}
    found = {}
    for frame, step in steps.items():
        if step.end and step.end.status == "failed" and step.end.failure:
            is_collected = frame.kind is Kind.ITEM and steps[frame.parent_frame].begin.step.on_error == "collect"
            if is_collected or step.end.handled:
                point = _locate(step, step.end.failure, below)
                items = [steps[above] for above in reversed(frame.ancestors) if above.kind is Kind.ITEM]
                label = " / ".join(each.begin.label for each in (*items, step))
                found[frame] = FailurePoint(point.position, label, point.turn, point.failure)
    return found


def describe_tolerated(tree: RunTree, tolerated: Collection[Position]) -> str:
    """Return a sentence such as "3 of 300 items failed, and the run went on."."""
    items = [frame for frame in tolerated if frame.kind is Kind.ITEM]
    fan_outs = {frame.parent_frame for frame in items}
    total = sum(step.begin.items for step in tree.steps if step.frame in fan_outs)
    parts = [f"{len(items):,} of {count(total, 'item')}"] if items else []
    if steps := len(tolerated) - len(items):
        parts.append(count(steps, "step"))
    return f"{' and '.join(parts)} failed, and the run went on."


def failures_inside(tolerated: Mapping[Position, FailurePoint]) -> Counter[Position]:
    """Return how many of those failures lie inside each step."""
    return Counter(above for frame in tolerated for above in frame.ancestors)


def _cause(steps: list[StepTree], failure: Failure) -> StepTree | None:
    """Return which of some sibling steps caused a failure: the first that failed in that way, or else was stopped."""

    def rank(step: StepTree) -> tuple[bool, bool, float]:
        own = step.end.failure if step.end else None
        return own != failure, own is None or own.type != failure.type, step.end.time if step.end else 0

    suspects = (s for s in steps if s.end is None or (s.end.status in ("failed", "cancelled") and not s.end.handled))
    return min(suspects, key=rank, default=None)


def _locate(step: StepTree, failure: Failure, below: Mapping[Position, list[StepTree]]) -> FailurePoint:
    # An agent outlives the failure of a chain that it called, so only a step with no calls fails through another.
    is_own = bool(step.calls) or (step.end is not None and step.end.status == "failed" and not step.end.inherited)
    if not is_own and (inner := _cause(below.get(step.frame, []), failure)):
        return _locate(inner, failure, below)
    failed = [at for at, call in step.calls.items() if call.failure and call.failure.type == failure.type]
    call = next(reversed(failed or step.calls), None)
    turn = turn_number(call, step.begin) if call and step.begin.step.shape == "agent" else None
    return FailurePoint(call or step.frame, step.begin.label, turn, failure)
