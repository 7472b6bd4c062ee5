"""Ending a step: working out its output or its failure from the entries under it."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from hardwon import limits
from hardwon.activities import approvals, families, step_context
from hardwon.activities.runtime import Runtime
from hardwon.activities.snapshot import with_defaults
from hardwon.activities.step_context import StepContext, item_result
from hardwon.agent import prompts
from hardwon.chains import lint, templates
from hardwon.core import payloads
from hardwon.core.chain import DEFAULT_CONCURRENCY, Budget, Chain
from hardwon.core.failures import FailureKind
from hardwon.core.position import Kind, Position
from hardwon.core.records import (
    Decision,
    Failure,
    Lesson,
    ModelCall,
    Prior,
    RunStart,
    StepBegin,
    StepEnd,
    Text,
    ToolCall,
    Verdict,
)
from hardwon.errors import UsageError
from hardwon.journal import finalize
from hardwon.journal.finalize import StepOutcome, close_step
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import read_many
from hardwon.learning.recall import MOST, Memory, Recalled
from hardwon.temporal import launch
from hardwon.util.text import shorten


async def end(run: RunJournal, request: payloads.EndStep) -> bool:
    """Return whether the step completed."""
    ended = await run.get(request.frame.end, StepEnd)
    ended = ended or await finalize.close_step(run, request.frame, await _outcome(run, request))
    return ended.status == "completed"


async def _outcome(run: RunJournal, request: payloads.EndStep) -> StepOutcome:
    frame, begin = request.frame, await run.need(request.frame.begin, StepBegin)
    if request.cancelled:
        return StepOutcome("cancelled")
    if request.fault:
        return StepOutcome("failed", failure=Failure(**vars(request.fault)))
    if (decision := await run.get(frame.decision, Decision)) and decision.failure:
        return StepOutcome("failed", failure=decision.failure)
    match begin.step.shape:
        case "agent":
            return await _of_agent(run, frame, begin, request.turn)
        case "tool":
            return await _of_tool(run, frame)
        case "each":
            return await _of_items(run, frame, begin)
        case "chain":
            steps = (await run.start()).chains[str(begin.step.chain)].steps
            return await _of_steps(run, [frame.step(index).end for index in range(len(steps))])
        case "detach":
            try:
                return StepOutcome("completed", await run.keep_value(await launch.detach(run, frame, begin)), True)
            except UsageError as error:
                return StepOutcome(
                    "failed", failure=Failure(type=FailureKind.BAD_INPUT, message=str(error), teaches=False)
                )


async def _of_agent(run: RunJournal, frame: Position, begin: StepBegin, turn: int) -> StepOutcome:
    reply = await run.need(frame.model_call(turn), ModelCall)
    verdict = await run.need(frame.verdict(turn), Verdict) if begin.step.check and reply.answer else None
    if verdict and verdict.failure:
        return StepOutcome("failed", failure=verdict.failure, inherited=verdict.feedback is None)
    if reply.answer is None:
        return StepOutcome("failed", failure=reply.failure)
    return StepOutcome("completed", reply.answer, begin.step.output_schema is not None)


async def _of_tool(run: RunJournal, frame: Position) -> StepOutcome:
    call = await run.need(frame.tool_call(0, 0), ToolCall)
    if call.failure is None:
        return StepOutcome("completed", call.output, call.structured)
    if frame.kind is Kind.REVIEW and call.failure.refusal:
        return StepOutcome("completed", await run.keep(call.failure.message))  # a reviewer's way to give reasons
    return StepOutcome("failed", failure=call.failure, inherited=True)


async def _of_steps(run: RunJournal, positions: list[Position]) -> StepOutcome:
    ends = [await run.get(position, StepEnd) for position in positions]
    if all(end is None or end.status in ("completed", "skipped") for end in ends):  # nothing kept a step from running
        return finalize.of_chain([await run.need(position, StepEnd) for position in positions])
    return finalize.of_chain(ends)


async def _of_items(run: RunJournal, frame: Position, begin: StepBegin) -> StepOutcome:
    positions = [frame.item(index).end for index in range(begin.items)]
    found = {at: end for at, end in (await read_many(run, positions)).items() if isinstance(end, StepEnd)}
    if begin.step.on_error == "fail" and (failure := finalize.first_failure(list(found.values()))):
        return StepOutcome("failed", failure=failure, inherited=True)
    ends = [found.get(position) or await run.need(position, StepEnd) for position in positions]
    if (size := sum(end.output.size for end in ends if end.output)) > limits.RESULT:
        message = f"The items gave {size:,} characters, and the limit is {limits.RESULT:,}. Have each give less."
        return StepOutcome("failed", failure=Failure(type=FailureKind.RESULT_TOO_LARGE, message=message, teaches=False))
    return StepOutcome("completed", await run.keep_value([await item_result(run, end) for end in ends]), True)


_TOPIC = 2000


async def begin(runtime: Runtime, run: RunJournal, frame: Position) -> payloads.StepPlan:
    start = await run.start()
    entry = await run.get(frame.begin, StepBegin) or await _begin(runtime, await step_context.locate(run, start, frame))
    step = entry.step
    plan = payloads.StepPlan(step.shape, entry.label, reused=bool(entry.reused_from or entry.first_turn))
    if ended := await run.get(frame.end, StepEnd):
        plan.ended = ended.status
        return plan
    match step.shape:
        case "agent":
            # The last reused turn is walked again, at no cost, in case some of its calls were not made.
            plan.turn, plan.first_turn = max(entry.asked_at, entry.first_turn - 1), entry.first_turn
            plan.turns, plan.rounds = step.max_turns, step.check.max_rounds if step.check else 0
        case "each":
            plan.items, plan.collect = entry.items, step.on_error == "collect"
            plan.serial = lint.reads_earlier_items((await step_context.locate(run, start, frame)).written)
            plan.concurrency = 1 if plan.serial else step.concurrency or DEFAULT_CONCURRENCY
        case "chain":
            chain = start.chains[str(step.chain)]
            plan = replace(chain_plan(entry.label, chain, chain.budget, entry.time), reused=plan.reused)
    plan.ask_until = await _ask(runtime, run, start, frame, entry)
    return plan


def chain_plan(name: str, chain: Chain, budget: Budget, began: float) -> payloads.StepPlan:
    allowance = payloads.Allowance(budget.tokens, budget.cost, budget.time and began + budget.time)
    return payloads.StepPlan("chain", name, needs=chain.needs(), allowance=allowance if budget != Budget() else None)


async def _begin(runtime: Runtime, place: StepContext) -> StepBegin:
    run, step = place.run, place.step
    prior = await run.get(place.frame.prior, Prior) or Prior(turns=0)
    fields: dict[str, Any] = {
        "time": time.time(),
        "step": step,
        "label": place.label,
        "scope": place.scope,
        "topic": place.outer.topic if place.outer else None,
        "final": place.final,
        "follows": place.follows,
        "task": Text(),
        "first_turn": prior.turns,
        "asked_at": prior.asked_at,
        "asked_before": prior.asked_before,
    }
    # An end goes first: a step that has begun and not ended would be run.
    try:
        if step.when and not await place.compute(step.when, templates.holds):
            await close_step(run, place.frame, StepOutcome("skipped"))
        elif step.shape == "agent":
            fields |= await _agent(runtime, place, follows_up=prior.asked_at > 0)
        else:
            fields |= await {"tool": _tool, "each": _fan_out}.get(step.shape, _chain)(place)
    except UsageError as error:
        failure = Failure(type=FailureKind.PROMPT_ERROR, message=f"Step {place.label}: {error}", teaches=False)
        await close_step(run, place.frame, StepOutcome("failed", failure=failure))
    return await run.put(place.frame.begin, StepBegin(**fields))


async def _agent(runtime: Runtime, place: StepContext, *, follows_up: bool) -> dict[str, Any]:
    start, step = place.start, place.step
    system, task = await place.render(step.system), await place.prompt()
    asked = time.time()
    original = await _original(runtime, place)
    # What reviewers found before is for the agent, and would bias the next reviewer.
    recalls = place.kind is not Kind.REVIEW and original is None
    recalled: Recalled | None = None
    if recalls:
        earlier = await _began_in_origin(runtime, place) if follows_up else None
        recalled = await runtime.remembered(start, lambda memory: _recall(memory, place, earlier))
    elif original:
        recalled = Recalled(await _inherited(runtime, place, original.lessons), original.approach)
    lessons, approach = (recalled.lessons, recalled.approach) if recalled else ([], None)
    return {
        "task": await place.run.keep(task),
        "opening": prompts.opening(system, [start.tools[name] for name in step.tools], step.output_schema),
        "lessons": lessons,
        "approach": approach,
        "advice": prompts.render("lessons", lessons=lessons, approach=approach) if lessons or approach else "",
        "recalled": (asked, time.time()) if recalls and start.lessons and runtime.memory else None,
    }


async def _recall(memory: Memory, place: StepContext, earlier: StepBegin | None) -> Recalled:
    """A follow-up such as "Yes, go ahead" resembles nothing, so it keeps the lessons of the message before it."""
    start, step = place.start, place.step
    topic, named = (place.outer and place.outer.topic) or start.request.head, start.shares_text(place.scope)
    found = await memory.recall(topic, place.scope, step.tools, start.execution, step.name, named=named)
    if earlier is None or earlier.scope != place.scope:
        return found
    clusters = {lesson.cluster for lesson in found.lessons}
    kept = {lesson.id: lesson.score for lesson in earlier.lessons if lesson.cluster not in clusters}
    return replace(found, lessons=[*found.lessons, *await memory.lessons(kept, named)][: 2 * MOST])


async def _inherited(runtime: Runtime, place: StepContext, lessons: list[Lesson]) -> list[Lesson]:
    """Return the lessons of a fork's origin. Release 0.1 gave them with values even where no scope was named."""
    if place.start.shares_text(place.scope) or not any(lesson.has_values for lesson in lessons):
        return lessons
    scores = {lesson.id: lesson.score for lesson in lessons}
    return await runtime.remembered(place.start, lambda memory: memory.lessons(scores, named=False)) or []


async def _began_in_origin(runtime: Runtime, place: StepContext) -> StepBegin | None:
    origin = place.start.derived_from
    return await runtime.journal.run(origin).get(place.frame.begin, StepBegin, fresh=True) if origin else None


async def _original(runtime: Runtime, place: StepContext) -> StepBegin | None:
    """Return how this step began in a fork's origin. With other lessons, a fork would not show what its change did."""
    start, step = place.start, place.step
    began = await _began_in_origin(runtime, place) if start.derivation == "fork" else None
    if began is None or not began.opening:
        return None
    here = (step.name, step.tools, place.scope, place.outer.topic if place.outer else None)
    return began if (began.step.name, began.step.tools, began.scope, began.topic) == here else None


async def _tool(place: StepContext) -> dict[str, Any]:
    return {"task": await place.run.keep_value(await place.fill(place.step.args))}


async def _fan_out(place: StepContext) -> dict[str, Any]:
    items = await place.compute(place.step.for_each or "", templates.items)
    return {"task": await place.run.keep_value(items), "items": len(items)}


async def _chain(place: StepContext) -> dict[str, Any]:
    step, inputs = place.step, await place.fill(place.step.inputs)
    if not step.detach:
        if place.frame.chain_depth >= limits.DEPTH:
            raise UsageError(f"chains nest at most {limits.DEPTH} deep. End the recursion with `when`.")
        inputs = with_defaults(place.start.chains[str(step.chain)], inputs)
    request = await place.run.keep(await place.prompt())
    return {
        "task": request,
        "topic": request.head[:_TOPIC],
        "inputs": await place.run.keep_value(inputs),
        "scope": await _name(place, "scope", step.scope) or place.scope,
        "workflow_id": await _name(place, "id", step.id),
    }


async def _name(place: StepContext, key: str, source: str | None) -> str | None:
    """A scope that came out empty must not become the parent's."""
    name = None if source is None else await place.render(source)
    if name is not None and not (name.strip() and name.isprintable() and len(name) <= limits.NAME):
        raise UsageError(f"its {key} is {shorten(name, 60)!r}. Make it 1 to {limits.NAME} printable characters.")
    return name


async def _ask(runtime: Runtime, run: RunJournal, start: RunStart, frame: Position, entry: StepBegin) -> float | None:
    """A tool step asks when it makes its call, and a fan-out for each of its items."""
    step = entry.step
    again = step.shape == "detach" and await _detached_elsewhere(runtime, run, start, step.name)
    decided = await run.get(frame.decision, Decision)
    if step.shape in ("tool", "each") or not (step.approval or again) or (decided and not decided.failure):
        return None
    arguments = {"prompt": await run.text(entry.task)}
    if entry.inputs:
        arguments |= {"inputs": await run.value(entry.inputs), "scope": entry.scope}
    return await approvals.ask(run, start, frame, entry, None, arguments, approvals.STARTED_ELSEWHERE if again else "")


async def _detached_elsewhere(runtime: Runtime, run: RunJournal, start: RunStart, step: str) -> bool:
    """Record that a step detaches a chain, and return whether it did so in another branch of the family too."""
    if start.derived_from is None:
        return False
    family = await families.family_of(run, start, runtime.tools)
    await family.record_start(families.detach_name(step))
    return await family.started_elsewhere(families.detach_name(step), families.guarded_names(start, runtime.tools))
