"""Beginning and ending a step."""

from __future__ import annotations

import asyncio
import json
import time
from typing import Any

from hardwon import prompts
from hardwon.activities.runtime import Runtime
from hardwon.core import ids, state, templates
from hardwon.core.errors import UsageError
from hardwon.core.records import Failure, ModelCall, RunStart, StepBegin, StepEnd
from hardwon.journal.closing import close_step
from hardwon.journal.journal import RunJournal


async def begin(runtime: Runtime, run: RunJournal, frame: state.Frame) -> state.Begun:
    start = await run.start()
    step = start.chain.steps[frame.step]
    entry = await run.get(ids.begin(frame.path), StepBegin) or await _begin(runtime, run, start, frame)
    ended = await run.get(ids.end(frame.path), StepEnd)
    return state.Begun(
        name=step.name,
        # The last reused turn is walked again, at no cost, in case some of its calls were not made.
        turn=max(0, entry.first_turn - 1),
        turn_limit=entry.first_turn + step.max_turns,
        ended=ended is not None,
        failed=ended is not None and ended.status != "completed",
    )


async def end(run: RunJournal, request: state.EndStep) -> bool:
    """Return whether the step completed."""
    frame = request.frame
    if request.fault:
        ended = await close_step(run, frame.path, "failed", failure=Failure(**vars(request.fault)))
    else:
        reply = await run.need(ids.model_call(frame.path, frame.turn), ModelCall)
        status = "completed" if reply.answer else "failed"
        ended = await close_step(run, frame.path, status, output=reply.answer, failure=reply.failure)  # type: ignore[arg-type]
    return ended.status == "completed"


async def _begin(runtime: Runtime, run: RunJournal, start: RunStart, frame: state.Frame) -> StepBegin:
    began, step = time.time(), start.chain.steps[frame.step]
    try:
        system = await _render(run, start, frame.step, step.system)
        task = await _render(run, start, frame.step, templates.prompt_of(start.chain, frame.step))
    except UsageError as error:
        system = task = ""
        # The end goes first: a step that has begun and not ended would be put to the model.
        failure = Failure(type="PromptError", message=f"Step {step.name}: {error}", teaches=False)
        await close_step(run, frame.path, "failed", failure=failure)

    asked, request = time.time(), start.request.head
    recalled = await runtime.remembered(
        start, lambda memory: memory.recall(request, start.scope, step.tools, run.execution, step.name)
    )
    lessons, approach = (recalled.lessons, recalled.approach) if recalled else ([], None)
    entry = StepBegin(
        time=began,
        index=frame.step,
        name=step.name,
        follows=[ids.frame(frame.step - 1)] if frame.step else [],
        task=await run.keep(task),
        opening=prompts.opening(system, [start.tools[name] for name in step.tools]),
        lessons=lessons,
        approach=approach,
        advice=prompts.render("lessons", lessons=lessons, approach=approach) if lessons or approach else "",
        recalled=(asked, time.time()) if start.lessons and runtime.memory else None,
    )
    return await run.put(ids.begin(frame.path), entry)


async def _render(run: RunJournal, start: RunStart, index: int, source: str) -> str:
    """Fill in a template, reading only the texts that it uses."""
    if not source:
        return ""

    async def output(earlier: int) -> str:
        ended = await run.need(ids.end(ids.frame(earlier)), StepEnd)
        return await run.text(ended.output) if ended.output else ""

    names, wanted = templates.names_used(source), templates.steps_used(source)
    variables: dict[str, Any] = {"scope": start.scope}
    if "request" in names:
        variables["request"] = await run.text(start.request)
    if "inputs" in names:
        variables["inputs"] = json.loads(await run.text(start.inputs))
    if "previous" in names:
        variables["previous"] = await output(index - 1)
    variables["steps"] = {
        step.name: {"output": await output(earlier)}
        for earlier, step in enumerate(start.chain.steps[:index])
        if wanted is None or step.name in wanted
    }
    return await asyncio.to_thread(templates.render, source, variables)
