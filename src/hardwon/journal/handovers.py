"""Reads the handovers of a function step, to decide how much of the step a retry or a fork takes over."""

from __future__ import annotations

from collections.abc import Sequence, Set
from itertools import takewhile

from hardwon.core.position import Kind, Position
from hardwon.core.records import Handover
from hardwon.journal.journal import JournalDamaged, RunJournal
from hardwon.journal.run_tree import StepTree


async def read(run: RunJournal, frame: Position, calls: Sequence[StepTree]) -> list[Handover]:
    """Return all of a function's handovers. Raises JournalDamaged if they do not account for its `calls`."""
    numbers = [at.number for at in await run.positions() if at.kind is Kind.HANDOVER and at.parent == frame]
    handovers = await run.need_all([frame.handover(n) for n in range(max(numbers, default=-1) + 1)], Handover)
    if any(call.frame.number >= sum(len(handover.started) for handover in handovers) for call in calls[-1:]):
        raise JournalDamaged.of(run.execution, f"it lacks the last handover of step {frame}")
    return handovers


def started_before(handovers: Sequence[Handover], results: Set[int]) -> int:
    """Return how many calls a function had started before it received the result of any of some calls."""
    earlier = takewhile(lambda handover: results.isdisjoint(handover.received), handovers)
    return sum(len(handover.started) for handover in earlier)


def to_keep(handovers: list[Handover], last_call: int | None) -> list[Handover]:
    """Return a function's handovers up to the one that started `last_call`, or else its last call.

    What the function received after that, it has not acted on. So a failure among those results can be tried again.
    """
    kept = started = 0
    for number, handover in enumerate(handovers):
        if handover.started and (last_call is None or started <= last_call):
            kept = number + 1
        started += len(handover.started)
    return handovers[:kept]
