"""A detach step: it starts another chain as a separate run, and does not wait for that run."""

from __future__ import annotations

from hardwon.activities import families, waits
from hardwon.activities.runtime import Runtime
from hardwon.activities.step_context import StepContext
from hardwon.activities.steps.base import StepInput, StepShape
from hardwon.activities.steps.chain import render_chain_input
from hardwon.core.failures import FailureKind
from hardwon.core.payloads import DetachPlan
from hardwon.core.position import Position
from hardwon.core.records import Failure, Prior, StepBegin
from hardwon.errors import UsageError
from hardwon.journal.finalize import StepOutcome
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import StepTree
from hardwon.temporal import launch


class DetachShape(StepShape):
    async def render_input(self, runtime: Runtime, context: StepContext, prior: Prior) -> StepInput:
        return await render_chain_input(context, await context.fill(context.step.inputs))

    async def plan(self, run: RunJournal, frame: Position, begin: StepBegin) -> DetachPlan:
        return DetachPlan()

    async def outcome(self, run: RunJournal, frame: Position, begin: StepBegin, turn: int) -> StepOutcome:
        """Launch the detached run, and return its ids as the step's output. This is all the work that the step does."""
        try:
            launched = await launch.detach(run, frame, begin)
            return StepOutcome("completed", await run.keep_value(launched), structured=True)
        except UsageError as error:
            return StepOutcome("failed", failure=Failure(type=FailureKind.BAD_INPUT, message=str(error), teaches=False))

    def has_work_to_keep(self, step: StepTree, usable_turns: int, has_children: bool) -> bool:
        """Once its input is rendered, the step may have started its run, so it must keep that run's workflow id."""
        return step.begin.inputs is not None

    async def repeat_warning(self, runtime: Runtime, run: RunJournal, begin: StepBegin) -> str:
        """Record in the run's family that this step detaches a chain, and warn if another branch did so too."""
        start = await run.start()
        if start.derived_from is None:
            return ""
        family, name = await families.family_of(run, start, runtime.tools), families.detach_name(begin.step.name)
        await family.record_start(name)
        repeats = await family.started_elsewhere(name, families.guarded_names(start, runtime.tools))
        return waits.STARTED_ELSEWHERE if repeats else ""
