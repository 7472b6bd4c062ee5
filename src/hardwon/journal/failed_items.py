"""Finds the failed items of fan-outs that collected their errors, and the work that a retry of them must redo."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hardwon.core.position import ROOT, Kind, Position
from hardwon.core.records import RunStart
from hardwon.journal import handovers
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import RunTree, StepTree


@dataclass(frozen=True)
class Reopened:
    """A run's steps, split for a retry of its failed items."""

    kept: RunTree
    """What the retry may copy. The steps around a failed item have no end here, so they go on."""
    discarded: RunTree
    """The steps and functions' calls that came after those. They may rest on the items' errors, so they run again."""
    left_failed: set[Position]
    """The other failures that the run went on after, which stay as they are."""
    last_calls: dict[Position, int]
    """For each function around a failed item, the number of its last call that is kept."""


def may_have_failed_items(start: RunStart) -> bool:
    """Return whether any step of a run collects the errors of its items, or is a function, which may call one."""
    return any(step.on_error == "collect" or step.function for step in start.all_steps)


def failed_items(tree: RunTree, error: str | None = None) -> list[StepTree]:
    """Return the failed items that a retry redoes, or only those that failed with the type `error`."""
    return [item for item, around in _collected(tree, error) if not _is_under_agent(around)]


def left_items(tree: RunTree, error: str | None = None) -> list[StepTree]:
    """Return the failed items that a retry leaves, because an agent called their chain and has acted on its output."""
    return [item for item, around in _collected(tree, error) if _is_under_agent(around)]


async def reopen(run: RunJournal, tree: RunTree, error: str | None = None) -> Reopened:
    """Split a run's steps for a retry of the items that `failed_items` finds."""
    steps = {step.frame: step for step in tree.steps}
    redone = {item.frame for item in failed_items(tree, error)}
    around = {frame for item in redone for frame in item.ancestors}
    others = {item.frame for item in failed_items(tree)} - redone - around
    left_failed = {item for item in others if (end := steps[item.parent_frame].end) and end.status == "completed"}
    children, last_calls, later = tree.children(), dict[Position, int](), set[Position]()
    handled = {frame for frame, step in steps.items() if step.end and step.end.handled}
    for frame in around:
        if frame.kind is Kind.STEP:
            parent = frame.parent_frame
            start = await run.start(parent)
            chain = start.chain if parent == ROOT else start.chains[str(steps[parent].begin.step.chain)]
            later |= {parent.step(index) for index, earlier in enumerate(chain.earlier()) if frame.number in earlier}
        if steps[frame].begin.step.function:
            calls = children[frame]
            reopened = {call.frame.number for call in calls if call.frame in around}
            started = handovers.started_before(await handovers.read(run, frame, calls), reopened)
            last_calls[frame] = started - 1
            later |= {call.frame for call in calls if call.frame.number >= started}
            handled |= {call.frame for call in calls if call.end and call.end.status == "failed"}
    if tree.end and tree.end.status == "completed":
        left_failed |= handled - redone - around
    kept, discarded = [], []
    for step in tree.steps:
        if later.intersection([step.frame, *step.frame.ancestors]):
            discarded.append(step)
        else:
            kept.append(replace(step, end=None) if step.frame in around else step)
    return Reopened(replace(tree, steps=kept), replace(tree, steps=discarded), left_failed, last_calls)


def _collected(tree: RunTree, error: str | None) -> Iterator[tuple[StepTree, list[StepTree]]]:
    """Yield each failed item whose error was collected, with the steps around it.

    Nothing waits for the result of a call that its function has cancelled, so the items of such a call are left out.
    """
    steps = {step.frame: step for step in tree.steps}
    for item in tree.steps:
        if item.frame.kind is Kind.ITEM and item.end and item.end.failure and error in (None, item.end.failure.type):
            around = [steps[frame] for frame in item.frame.ancestors]
            if around[0].begin.step.on_error == "collect" and not any(map(_is_cancelled_call, around)):
                yield item, around


def _is_cancelled_call(step: StepTree) -> bool:
    return step.frame.kind is Kind.FUNCTION_CALL and step.end is not None and step.end.status == "cancelled"


def _is_under_agent(around: list[StepTree]) -> bool:
    return any(step.begin.step.shape not in ("each", "chain", "function") for step in around)
