"""A wait step: it waits for an event (`wait`), for a person's answer (`ask`), or for some time (`sleep`)."""

from __future__ import annotations

import time

from hardwon.activities import waits
from hardwon.activities.runtime import Runtime
from hardwon.activities.step_context import StepContext
from hardwon.activities.steps.base import StepInput, StepShape
from hardwon.core.payloads import WaitPlan, WaitResult
from hardwon.core.position import Position
from hardwon.core.records import Ask, Prior, StepBegin
from hardwon.errors import UsageError
from hardwon.journal import inbox, values
from hardwon.journal.finalize import StepOutcome
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import StepTree, read_decisions
from hardwon.util.durations import LONGEST_WAIT


class WaitShape(StepShape):
    asks_before_starting = False

    async def render_input(self, runtime: Runtime, context: StepContext, prior: Prior) -> StepInput:
        """The step's task is the name of its event, or its question."""
        step = context.step
        text = await context.render(step.wait or step.ask or "")
        if step.wait:
            inbox.check_name(text)
        elif step.ask and not text.strip():
            raise UsageError("its question is empty. Check the template of `ask`.")
        return StepInput(task=await context.run.keep(text))

    async def plan(self, run: RunJournal, frame: Position, begin: StepBegin) -> WaitPlan:
        step = begin.step
        return WaitPlan(begin.task.head if step.wait else "", begin.time + step.sleep if step.sleep else 0)

    async def outcome(self, run: RunJournal, frame: Position, begin: StepBegin, turn: int) -> StepOutcome:
        if begin.step.sleep:
            return StepOutcome("completed")
        *_, decision = (await read_decisions(run, frame)).values()
        if decision.value is None:
            return StepOutcome("failed", failure=decision.failure)
        value = await run.value(decision.value)
        if begin.step.output_schema is None and (value is None or isinstance(value, str)):
            return StepOutcome("completed", None if value is None else await run.keep(value))
        return StepOutcome("completed", decision.value, structured=True)

    def has_work_to_keep(self, step: StepTree, usable_turns: int, has_children: bool) -> bool:
        """An answer that came just before the run stopped is kept, so that nobody is asked twice."""
        decision = step.decision(step.frame)
        return decision is not None and decision.value is not None and decision is step.notes.get(step.frame.decision)


async def check(run: RunJournal, frame: Position) -> WaitResult:
    """Record a wait step's request if it has none, look for an event or an answer, and say whether to go on waiting."""
    request = await waits.latest_request(run, frame) or await waits.ask(run, frame, await _first_request(run, frame))
    asked, decision = request.ask, request.decision
    if asked.event:
        if decision or await inbox.take(run, frame, asked):
            return WaitResult()
    elif decision:
        # The client checked the answer against the schema. Only a worker is sure to have a Pydantic model's validators.
        problem = decision.value and await values.misfit(asked.value_schema, await run.value(decision.value))
        if not problem:
            return WaitResult()
        again = asked.model_copy(update={"time": time.time(), "warning": f"The last answer was refused: {problem}"})
        request = await waits.ask(run, frame, again, request.number + 1)
    return WaitResult(asked.until, request.number, asked.wants)


async def _first_request(run: RunJournal, frame: Position) -> Ask:
    begin, now = await run.need(frame.begin, StepBegin), time.time()
    step = begin.step
    return Ask(
        time=now,
        wants="event" if step.wait else "question",
        until=now + (step.timeout or LONGEST_WAIT),
        step=begin.label,
        question=None if step.wait else begin.task,
        event=begin.task.head if step.wait else None,
        value_schema=step.output_schema,
    )
