"""Turning a call of a chain's function into a step."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from temporalio import activity

from hardwon.activities import snapshot, step_context, steps
from hardwon.activities.runtime import Runtime
from hardwon.activities.step_context import StepContext
from hardwon.activities.steps.lifecycle import write_beginning
from hardwon.activities.tool_calls.repeated_calls import side_effects_under
from hardwon.core import payloads, queues
from hardwon.core.chain import Step
from hardwon.core.failures import FailureKind
from hardwon.core.files import File
from hardwon.core.messages import FilePart
from hardwon.core.position import Kind, Position
from hardwon.core.records import CallSnapshot, Failure, RunStart, StepBegin, StepEnd, Text
from hardwon.errors import UsageError
from hardwon.functions.execution import OpenCall
from hardwon.functions.values import CallResult
from hardwon.isolation import pool
from hardwon.journal.finalize import StepOutcome, close_step
from hardwon.journal.journal import RunJournal
from hardwon.settings import models

CANCELLED = Failure(type=FailureKind.CANCELLED, message="The call was stopped.", teaches=False)


@dataclass
class _CallContext(StepContext):
    """The context of a function's call. Its prompt and arguments are values, so nothing is rendered."""

    text: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    after: list[str] = field(default_factory=list)

    @property
    def follows(self) -> list[str]:
        return self.after

    async def prompt(self) -> str:
        return self.text

    async def render(self, source: str) -> str:
        return self.text if self.step.shape == "wait" else source

    async def fill(self, value: Any) -> Any:
        return self.arguments


async def begin(
    runtime: Runtime, run: RunJournal, function: Position, number: int, call: OpenCall
) -> payloads.PlannedCall:
    """Write a call's beginning unless the journal has it, and return the call's plan."""
    frame = function.function_call(number)
    if await run.get(frame.begin, StepBegin) is None:
        await _write_beginning(runtime, run, frame, call)
    return payloads.PlannedCall(number, await steps.begin(runtime, run, frame))


async def keep_result(run: RunJournal, result: CallResult) -> Text:
    """Store a function's result. Secrets are taken out of JSON's strings, where they are not yet escaped."""
    assert result.text is not None
    return await (run.keep_value(json.loads(result.text)) if result.structured else run.keep(result.text))


async def may_be_replaced(runtime: Runtime, run: RunJournal, frame: Position) -> bool:
    """Return whether new code may make another call in place of one that a retry or a fork took over.

    It may unless the call has finished or has had a side effect, or the fork was asked to change that very call.
    """
    function = (await run.need(frame.parent_frame.begin, StepBegin)).step.function
    if await run.get(frame.end, StepEnd) or (function and function.forked_at == frame.number):
        return False
    copied = [position for position in await run.positions() if frame in position.ancestors]
    if any(position.kind is Kind.ATTEMPT for position in copied):  # only an interrupted tool call's is copied
        return False
    return not await side_effects_under(runtime, run, frame)


async def _write_beginning(runtime: Runtime, run: RunJournal, frame: Position, opened: OpenCall) -> None:
    assert opened.asked
    call, follows, start = opened.asked.call, opened.asked.follows, await run.start()
    outer = await step_context.locate(run, start, frame.parent_frame)
    function = await run.need(frame.parent_frame.begin, StepBegin)
    own = function.step
    assert own.function
    edits = {str(key): text for key, text in own.function.edits.get(frame.number, {}).items()}
    text, step = edits.pop("prompt", call.text), call.step.model_copy(update=edits)
    try:
        step, resolved = await _resolve(runtime, outer.start, step, call.arguments, own)
    except UsageError as error:
        # The end is written first. After a crash between the two writes, the step must not be run.
        failure = Failure(type=FailureKind.BAD_INPUT, message=f"Step {opened.label}: {error}", teaches=False)
        await close_step(run, frame, StepOutcome("failed", failure=failure))
        entry = StepBegin(time=time.time(), step=step, label=opened.label, scope=outer.scope, task=await run.keep(text))
        await run.claim(frame.begin, entry)
        return
    context = replace(
        _CallContext(**vars(outer)),
        start=outer.start.with_snapshot(resolved),
        frame=frame,
        step=step,
        label=opened.label,
        snapshot=resolved,
        given_files=[await _stored(run, file, function.files) for file in call.files],
        text=text,
        arguments=call.arguments,
        after=[] if follows is None else [frame.parent_frame.function_call(follows)],
    )
    await write_beginning(runtime, context)


async def _stored(run: RunJournal, file: File, known: Sequence[FilePart]) -> FilePart:
    """Return a file's reference. One of the function's own files is not stored again, as a thread may hold it."""
    for part in known:
        if part.name == file.name and await run.file_data(part) == file.data:
            return part
    return await run.keep_file(file)


async def _resolve(
    runtime: Runtime, start: RunStart, step: Step, inputs: dict[str, Any], own: Step
) -> tuple[Step, CallSnapshot]:
    """Return a call's step with its model and tools named in full, and what those names stand for now."""
    settings, tools = runtime.settings, runtime.tools
    if step.shape == "wait":
        return step, CallSnapshot()
    if step.tool in tools:  # the commonest call, which needs no file to be read
        return step, CallSnapshot(tools={str(step.tool): tools[str(step.tool)].spec})
    step, resolved = await pool.run_in_thread(
        lambda: snapshot.of_call(step, inputs, own, start, settings, tools), start.execution
    )
    for alias in resolved.models:
        models.address(settings, alias)
    detaches = any(each.detach for chain in resolved.chains.values() for each in chain.steps) or step.detach
    if detaches and "eval" in start.metadata and queues.is_eval_runs(start.project, activity.info().task_queue):
        raise UsageError(
            "it detaches a chain, which the project's workers would run for real. Evaluate that by itself."
        )
    return step, resolved
