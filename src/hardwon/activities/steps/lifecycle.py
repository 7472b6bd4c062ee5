"""The activities `begin_step` and `end_step`, and the table of the shapes that they hand the details to."""

from __future__ import annotations

import time
from dataclasses import replace

from hardwon.activities import step_context, step_files, waits
from hardwon.activities.runtime import Runtime
from hardwon.activities.step_context import StepContext
from hardwon.activities.steps.agent import AgentShape
from hardwon.activities.steps.base import StepInput, StepShape
from hardwon.activities.steps.chain import ChainShape
from hardwon.activities.steps.detach import DetachShape
from hardwon.activities.steps.fan_out import FanOutShape
from hardwon.activities.steps.function import FunctionShape
from hardwon.activities.steps.tool import ToolShape
from hardwon.activities.steps.wait import WaitShape
from hardwon.chains import templates
from hardwon.core import payloads
from hardwon.core.call_identity import as_json
from hardwon.core.chain import Shape, Step
from hardwon.core.failures import FailureKind
from hardwon.core.messages import FilePart
from hardwon.core.position import Position
from hardwon.core.records import Ask, Decision, Failure, ModelCall, Prior, StepBegin, StepEnd
from hardwon.errors import UsageError
from hardwon.journal.earlier_turns import find_earlier_turns
from hardwon.journal.finalize import StepOutcome, close_step, write_step_end
from hardwon.journal.journal import RunJournal

SHAPES: dict[Shape, StepShape] = {
    "agent": AgentShape(),
    "tool": ToolShape(),
    "each": FanOutShape(),
    "chain": ChainShape(),
    "detach": DetachShape(),
    "function": FunctionShape(),
    "wait": WaitShape(),
}


def shape_of(step: Step) -> StepShape:
    return SHAPES[step.shape]


async def begin(runtime: Runtime, run: RunJournal, frame: Position) -> payloads.StepPlan:
    """Write a step's beginning unless the journal has it, ask for approval if needed, and return the step's plan."""
    start = await run.start()
    entry = await run.get(frame.begin, StepBegin)
    if entry is None:
        entry = await write_beginning(runtime, await step_context.locate(run, start, frame))
    reused = bool(entry.reused_from or entry.first_turn > entry.first_stored_turn)
    if ended := await run.get(frame.end, StepEnd):
        status = "completed" if ended.handled else ended.status
        return payloads.StepPlan(entry.step.shape, entry.label, ended=status, reused=reused)
    plan = payloads.StepPlan.of(entry.label, await shape_of(entry.step).plan(run, frame, entry))
    return replace(plan, reused=reused, ask_until=await _ask_for_approval(runtime, run, frame, entry))


async def end(run: RunJournal, request: payloads.EndStep) -> bool:
    """Write a step's end unless the journal has it, and return whether the step completed or its failure is handled."""
    ended = await run.get(request.frame.end, StepEnd)
    if ended is None:
        step = (await run.need(request.frame.begin, StepBegin)).step
        ended = await write_step_end(run, request.frame, _with_on_error(step, await _outcome(run, request)))
    return ended.status == "completed" or ended.handled


def _with_on_error(step: Step, outcome: StepOutcome) -> StepOutcome:
    """Mark a failure as handled if the step lets its chain go on."""
    return replace(outcome, handled=outcome.status == "failed" and step.on_error == "continue")


async def write_beginning(runtime: Runtime, context: StepContext) -> StepBegin:
    """Render a step's input and record it. A step that is skipped, or whose templates fail, also gets its end."""
    run, frame, step = context.run, context.frame, context.step
    began, rendered, prior = time.time(), StepInput(), Prior(turns=0)
    files: list[FilePart] = []
    # Such an end is written before the beginning. After a crash between the two, the step must not be run.
    try:
        if step.when and not await context.evaluate(step.when, templates.holds):
            await close_step(run, frame, StepOutcome("skipped"))
        else:
            files = await step_files.select(context)
            taken = await _prior_turns(context)
            rendered, prior = await shape_of(step).render_input(runtime, context, taken), taken
    except UsageError as error:
        failure = Failure(type=FailureKind.PROMPT_ERROR, message=f"Step {context.label}: {error}", teaches=False)
        await close_step(run, frame, _with_on_error(step, StepOutcome("failed", failure=failure)))
    entry = StepBegin(
        time=began,
        step=step,
        label=context.label,
        scope=rendered.scope or context.scope,
        topic=context.topic if rendered.topic is None else rendered.topic,
        final=context.final,
        follows=context.follows,
        task=rendered.task,
        files=files,
        snapshot=context.snapshot,
        inputs=rendered.inputs,
        workflow_id=rendered.workflow_id,
        items=rendered.items,
        opening=rendered.opening,
        lessons=rendered.lessons,
        approach=rendered.approach,
        advice=rendered.advice,
        examples=rendered.examples,
        recalled=rendered.recalled,
        first_turn=prior.turns,
        asked_at=prior.asked_at,
        earlier=prior.earlier,
        asked_before=prior.asked_before,
        files_before=prior.files_before,
    )
    return await run.put(frame.begin, entry)


async def _prior_turns(context: StepContext) -> Prior:
    """Return the turns that a step takes over: those that a fork copied for it, or those of its thread.

    Copied turns without their `Prior` are damage: the step would take the old turns for replies to its new task.
    """
    run, start, frame = context.run, context.start, context.frame
    if start.derived_from and (copied := await run.get(frame.prior, Prior)):
        return copied
    prior = Prior(turns=0)
    if shape_of(context.step).has_turns:
        prior = await find_earlier_turns(run, start, frame, context.step.name, context.scope)
    for turn in {0, prior.turns} if start.derived_from else ():
        if (reply := await run.get(frame.model_call(turn), ModelCall)) and reply.reused_from:
            return await run.need(frame.prior, Prior)
    return prior


async def _ask_for_approval(runtime: Runtime, run: RunJournal, frame: Position, entry: StepBegin) -> float | None:
    """Record a request for approval if the step needs one, and return the time at which the request times out."""
    shape = shape_of(entry.step)
    warning = await shape.repeat_warning(runtime, run, entry)
    if not (shape.asks_before_starting and (entry.step.approval or warning)):
        return None
    decision = await run.get(frame.decision, Decision)
    if decision:
        return decision.time if decision.failure else None  # a deadline that has passed needs no signal
    arguments = {"prompt": await run.text(entry.task)}
    if entry.inputs:
        arguments |= {"inputs": await run.value(entry.inputs), "scope": entry.scope}
    until, shown = waits.deadline(await run.start(), entry), await run.keep_value(as_json(arguments))
    request = Ask(time=time.time(), until=until, step=entry.label, arguments=shown, warning=warning)
    return (await waits.ask(run, frame, request)).ask.until


async def _outcome(run: RunJournal, request: payloads.EndStep) -> StepOutcome:
    frame = request.frame
    entry = await run.need(frame.begin, StepBegin)
    if request.cancelled:
        return StepOutcome("cancelled")
    if request.fault:
        return StepOutcome("failed", failure=Failure(**vars(request.fault)))
    decision = await run.get(frame.decision, Decision)
    if decision and decision.failure:
        return StepOutcome("failed", failure=decision.failure)
    return await shape_of(entry.step).outcome(run, frame, entry, request.turn)
