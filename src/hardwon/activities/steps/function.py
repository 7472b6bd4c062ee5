"""A function step: the one step of a Python chain. `activities/functions` runs the function and begins its calls."""

from __future__ import annotations

from hardwon.activities.runtime import Runtime
from hardwon.activities.step_context import StepContext
from hardwon.activities.steps.base import StepInput, StepShape
from hardwon.core.payloads import FunctionPlan
from hardwon.core.position import Position
from hardwon.core.records import Handover, Prior, StepBegin
from hardwon.journal.finalize import StepOutcome
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import StepTree


class FunctionShape(StepShape):
    async def render_input(self, runtime: Runtime, context: StepContext, prior: Prior) -> StepInput:
        return StepInput(task=context.chain_begin.task if context.chain_begin else context.start.request)

    async def plan(self, run: RunJournal, frame: Position, begin: StepBegin) -> FunctionPlan:
        """Start after the handovers that were copied from another run, or that a lost workflow left."""
        number = begin.first_turn
        while (handover := await run.get(frame.handover(number), Handover)) and handover.status is None:
            number += 1
        return FunctionPlan(number)

    async def outcome(self, run: RunJournal, frame: Position, begin: StepBegin, turn: int) -> StepOutcome:
        last = await run.need(frame.handover(turn), Handover)
        assert last.status
        return StepOutcome(last.status, last.output, last.structured, last.failure, last.inherited)

    def has_work_to_keep(self, step: StepTree, usable_turns: int, has_children: bool) -> bool:
        return True  # its handovers hold the time and the UUIDs that it saw
