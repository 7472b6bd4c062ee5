"""Finds the failed items of fan-outs that collected their errors, and the work that a retry of them must redo."""

from __future__ import annotations

from dataclasses import dataclass, replace

from hardwon.core.position import ROOT, Kind, Position
from hardwon.core.records import RunStart
from hardwon.journal.run_tree import RunTree, StepTree


@dataclass(frozen=True)
class Reopened:
    """A run's steps, split for a retry of its failed items."""

    kept: RunTree
    """What the retry may copy. The steps around a failed item have no end here, so they go on."""
    discarded: RunTree
    """The steps that came after those. They may have read the items' errors, so they run again."""
    left_failed: set[Position]
    """The other failures that the run went on after, which stay as they are."""


def may_have_failed_items(start: RunStart) -> bool:
    """Return whether any step of a run collects the errors of its items."""
    return any(step.on_error == "collect" for chain in (start.chain, *start.chains.values()) for step in chain.steps)


def failed_items(tree: RunTree, error: str | None = None) -> list[StepTree]:
    """Return the failed items whose errors were collected, or only those that failed with the type `error`.

    Items in a chain that an agent or a function called are left out, because the caller has acted on its output.
    """
    steps = {step.frame: step for step in tree.steps}
    return [
        step
        for step in tree.steps
        if step.frame.kind is Kind.ITEM
        and step.end
        and step.end.failure
        and error in (None, step.end.failure.type)
        and steps[step.frame.parent_frame].begin.step.on_error == "collect"
        and all(steps[frame].begin.step.shape in ("each", "chain") for frame in step.frame.ancestors)
    ]


def reopen(tree: RunTree, error: str | None = None) -> Reopened:
    """Split a run's steps for a retry of the items that `failed_items` finds."""
    steps = {step.frame: step for step in tree.steps}
    redone = {item.frame for item in failed_items(tree, error)}
    around = {frame for item in redone for frame in item.ancestors}
    others = {item.frame for item in failed_items(tree)} - redone - around
    left_failed = {item for item in others if (end := steps[item.parent_frame].end) and end.status == "completed"}
    if tree.end and tree.end.status == "completed":
        left_failed |= {frame for frame, step in steps.items() if step.end and step.end.handled} - redone - around
    later: set[Position] = set()
    for frame in around:
        if frame.kind is Kind.STEP:
            parent = frame.parent_frame
            chain = tree.start.chain if parent == ROOT else tree.start.chains[str(steps[parent].begin.step.chain)]
            later |= {parent.step(index) for index, earlier in enumerate(chain.earlier()) if frame.number in earlier}
    kept, discarded = [], []
    for step in tree.steps:
        if later.intersection([step.frame, *step.frame.ancestors]):
            discarded.append(step)
        else:
            kept.append(replace(step, end=None) if step.frame in around else step)
    return Reopened(replace(tree, steps=kept), replace(tree, steps=discarded), left_failed)
