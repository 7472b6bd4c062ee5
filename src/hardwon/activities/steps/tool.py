"""A tool step: one tool call whose arguments come from templates, with no model involved."""

from __future__ import annotations

from hardwon.activities.runtime import Runtime
from hardwon.activities.step_context import StepContext
from hardwon.activities.steps.base import StepInput, StepShape
from hardwon.core.payloads import ToolPlan
from hardwon.core.position import Kind, Position
from hardwon.core.records import Prior, StepBegin, ToolCall
from hardwon.journal.finalize import StepOutcome
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import StepTree


class ToolShape(StepShape):
    asks_before_starting = False  # the call asks, once its arguments are validated
    is_single_call = True

    async def render_input(self, runtime: Runtime, context: StepContext, prior: Prior) -> StepInput:
        return StepInput(task=await context.run.keep_value(await context.fill(context.step.args)))

    async def plan(self, run: RunJournal, frame: Position, begin: StepBegin) -> ToolPlan:
        return ToolPlan()

    async def outcome(self, run: RunJournal, frame: Position, begin: StepBegin, turn: int) -> StepOutcome:
        call = await run.need(frame.tool_call(0, 0), ToolCall)
        if call.failure is None:
            return StepOutcome("completed", call.output, call.structured)
        if frame.kind is Kind.REVIEW and call.failure.refusal:
            # A tool that reviews an answer raises ToolError to give its reasons against the answer.
            return StepOutcome("completed", await run.keep(call.failure.message))
        return StepOutcome("failed", failure=call.failure, inherited=True)

    def has_work_to_keep(self, step: StepTree, usable_turns: int, has_children: bool) -> bool:
        """A call that failed may still have had its effect, so the step must keep its idempotency key."""
        return bool(step.calls)
