"""A fan-out: a step with `for_each`, which runs once for each item of a list. Each item is a step of another shape."""

from __future__ import annotations

from hardwon import limits
from hardwon.activities import step_context
from hardwon.activities.runtime import Runtime
from hardwon.activities.step_context import StepContext, item_result
from hardwon.activities.steps.base import StepInput, StepShape
from hardwon.chains import lint, templates
from hardwon.core.chain import DEFAULT_CONCURRENCY
from hardwon.core.failures import FailureKind
from hardwon.core.payloads import FanOutPlan
from hardwon.core.position import Position
from hardwon.core.records import Failure, Prior, StepBegin, StepEnd
from hardwon.journal.finalize import StepOutcome, first_failure
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import StepTree, read_many


class FanOutShape(StepShape):
    asks_before_starting = False  # each item asks for itself

    async def render_input(self, runtime: Runtime, context: StepContext, prior: Prior) -> StepInput:
        items = await context.evaluate(context.step.for_each or "", templates.items)
        return StepInput(task=await context.run.keep_value(items), items=len(items))

    async def plan(self, run: RunJournal, frame: Position, begin: StepBegin) -> FanOutPlan:
        context = await step_context.locate(run, await run.start(), frame)
        serial = lint.reads_earlier_items(context.written_step)
        concurrency = 1 if serial else begin.step.concurrency or DEFAULT_CONCURRENCY
        return FanOutPlan(begin.items, concurrency, serial, collects_errors=begin.step.on_error == "collect")

    async def outcome(self, run: RunJournal, frame: Position, begin: StepBegin, turn: int) -> StepOutcome:
        positions = [frame.item(index).end for index in range(begin.items)]
        found = {at: end for at, end in (await read_many(run, positions)).items() if isinstance(end, StepEnd)}
        failure = first_failure(list(found.values()))
        if failure and begin.step.on_error != "collect":
            return StepOutcome("failed", failure=failure, inherited=True)
        ends = [found.get(position) or await run.need(position, StepEnd) for position in positions]
        size = sum(end.output.size for end in ends if end.output)
        if size > limits.RESULT:
            message = f"The items gave {size:,} characters, and the limit is {limits.RESULT:,}. Have each give less."
            failure = Failure(type=FailureKind.RESULT_TOO_LARGE, message=message, teaches=False)
            return StepOutcome("failed", failure=failure)
        results = [await item_result(run, end) for end in ends]
        return StepOutcome("completed", await run.keep_value(results), structured=True)

    def has_work_to_keep(self, step: StepTree, usable_turns: int, has_children: bool) -> bool:
        return has_children
