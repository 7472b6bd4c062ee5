"""The activity `advance`: hand finished calls to a chain's function, and begin the calls that it makes next.

Each advance is recorded as a `Handover` before any of its calls begins. A worker that lacks the function's coroutine
calls the function anew and goes through the recorded handovers.
"""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from temporalio.exceptions import ApplicationError

from hardwon.activities import deploys, step_context
from hardwon.activities.functions import calls
from hardwon.activities.functions.live import run_user_code
from hardwon.activities.runtime import Runtime
from hardwon.core import payloads
from hardwon.core.failures import FailureKind
from hardwon.core.position import Position
from hardwon.core.records import Decision, Handover, SentEvent, StepBegin, StepEnd, ToolCall
from hardwon.functions.calls import ChainChanged
from hardwon.functions.definition import ChainFunction
from hardwon.functions.event_loop import NotReplayable
from hardwon.functions.execution import Execution, FunctionInput
from hardwon.functions.values import CallResult
from hardwon.journal import files, inbox
from hardwon.journal.journal import RunJournal
from hardwon.tools.loading import python_chains

_REPLAYED_AT_ONCE = 100
_RESULTS_AT_ONCE = 16_000_000
"""Roughly how many characters of results a replay holds in memory."""


async def advance(runtime: Runtime, run: RunJournal, request: payloads.Advance) -> payloads.Advanced:
    """Make the handover that the request names, unless the journal has it, and return the calls to run."""
    live, frame, key = runtime.functions, request.frame, request.frame.node_id(run.execution)
    begin = await run.need(frame.begin, StepBegin)
    execution = live.take(key)
    try:
        while True:
            if execution and execution.handovers > request.number:
                live.discard(execution)
                execution = None
            execution = execution or await _call_function(runtime, run, frame, begin)
            if handover := await _Advance(runtime, run, frame, begin, execution).through(request):
                break
            live.discard(execution)  # another worker wrote the handover first, so this coroutine is out of step
            execution = None
        is_over = handover.status is not None
        returned = await _give_back_events(run, frame, request.number, handover)
        new = range(execution.started - len(handover.started), execution.started)
        numbers = [] if is_over else list(execution.open if request.is_first else new)
        planned = await asyncio.gather(*(calls.begin(runtime, run, frame, n, execution.open[n]) for n in numbers))
        result = payloads.Advanced(list(planned), execution.cancelled(), is_over, returned)
        if not is_over:
            live.keep(key, execution)
            execution = None
        return result
    except NotReplayable as error:
        raise NotReplayable(f"The chain {begin.step.name} {error}") from None
    except ChainChanged as error:
        if await deploys.has_other_versions(runtime):  # one of them may have the code that made the calls
            deploys.hand_back(runtime, str(error))
        raise
    finally:
        if execution:
            live.discard(execution)


async def _give_back_events(run: RunJournal, frame: Position, number: int, handover: Handover) -> list[str]:
    """Put the events that a handover's cancelled waits took back in the inbox, and return their names."""
    names = []
    for call, counted in handover.given_back.items():
        wait = frame.function_call(call)
        name, taken = (await run.need(wait.begin, StepBegin)).task.head, await run.need(wait.decision, Decision)
        assert taken.value
        event = SentEvent(
            time=taken.time,
            name=name,
            value=taken.value,
            by=taken.by or "",
            returned_by=wait,
            returned_in=frame.handover(number),
        )
        await inbox.give_back(run, event, counted)
        names.append(name)
    return names


async def _call_function(runtime: Runtime, run: RunJournal, frame: Position, begin: StepBegin) -> Execution:
    """Return a new execution of a step's function. During a deploy, a worker that lacks it leaves it to another."""
    assert begin.step.function
    name = begin.step.function.name
    function = python_chains(runtime.tools).get(name)
    if not isinstance(function, ChainFunction):
        message = f"This worker has no Python chain {name!r}. Put it back, restart the worker, and resume the run."
        deploys.hand_back(runtime, message)
        raise ApplicationError(message, type=FailureKind.CHAIN_MISSING, non_retryable=True)
    context = await step_context.locate(run, await run.start(), frame)
    inputs = await run.value((context.chain_begin and context.chain_begin.inputs) or context.start.inputs)
    given = FunctionInput(await run.text(begin.task), inputs, begin.scope, await files.load(run, begin.files))
    return Execution(function, given)


@dataclass
class _Advance:
    """Moves one execution forward, by replaying the recorded handovers and then making a new one."""

    runtime: Runtime
    run: RunJournal
    frame: Position
    begin: StepBegin
    execution: Execution

    async def through(self, request: payloads.Advance) -> Handover | None:
        """Take the function through the requested handover. Return None if another worker has just written it."""
        execution, position = self.execution, self.frame.handover(request.number)
        while execution.handovers < request.number:
            numbers = range(execution.handovers, min(execution.handovers + _REPLAYED_AT_ONCE, request.number))
            await self._replay(await self.run.need_all([self.frame.handover(n) for n in numbers], Handover))
        if recorded := await self.run.get(position, Handover):
            await self._replay([recorded])
            self._require_unchanged(execution.open)
            return recorded
        withdrawn = (
            await self._withdrawn() if self.begin.reused_from and request.number == self.begin.first_turn else []
        )
        self._require_unchanged([number for number in execution.open if number not in withdrawn])
        seed = "" if request.number else secrets.token_hex(16)
        handover = Handover(now=time.time(), seed=seed, withdrawn=withdrawn, received=request.finished)
        ends = await asyncio.gather(*(self.run.need(self._end(number), StepEnd) for number in handover.received))
        results = {number: await self._result(number, end) for number, end in zip(handover.received, ends, strict=True)}
        await run_user_code(execution, partial(execution.receive, handover, results))
        handover = await self._completed(handover)
        if not await self.run.claim(position, handover):
            return None
        execution.start_calls(handover)
        return handover

    async def _replay(self, handovers: Sequence[Handover]) -> None:
        """Take the function through the first of some recorded handovers, as many as fit in memory."""
        execution, results, size = self.execution, dict[int, CallResult](), 0
        numbers = [number for handover in handovers for number in handover.received]
        ends = dict(zip(numbers, await self.run.need_all([*map(self._end, numbers)], StepEnd), strict=True))
        batch = []
        for handover in handovers:
            batch.append(handover)
            for number in handover.received:
                results[number] = result = await self._result(number, ends[number])
                size += len(result.text or "") + sum(len(file.data) for file in result.files)
            if size > _RESULTS_AT_ONCE:
                break

        def replay() -> None:
            for handover in batch:
                execution.receive(handover, results)
                execution.start_calls(handover)

        await run_user_code(execution, replay)

    def _end(self, number: int) -> Position:
        return self.frame.function_call(number).end

    async def _result(self, number: int, end: StepEnd) -> CallResult:
        if end.status != "completed":
            return CallResult(failure=end.failure or calls.CANCELLED)
        text = await self.run.text(end.output) if end.output else None
        # Only the entry of a tool step's call has its files, so that entry is read if the result describes one.
        may_have_files = end.structured and not end.turns and end.tool_calls and '"media_type": "' in (text or "")
        call = (
            await self.run.get(self.frame.function_call(number).tool_call(0, 0), ToolCall) if may_have_files else None
        )
        return CallResult(text, end.structured, files=await files.load(self.run, call.files) if call else ())

    async def _completed(self, handover: Handover) -> Handover:
        """Return a handover with what came of it: the function's next calls, or its result."""
        result, given_back = self.execution.result, {}
        for number, event in self.execution.discarded_waits.items():
            decision = await self.run.get(self.frame.function_call(number).decision, Decision)
            if decision and decision.value:
                given_back[number] = await inbox.count_returned(self.run, self.run.journal.scrub(event))
        handover = handover.model_copy(update={"given_back": given_back})
        if not (result and self.execution.is_over):
            return handover.model_copy(update={"started": self.execution.next_calls()})
        ending = {
            "status": "failed" if result.failure else "completed",
            "output": None if result.text is None else await calls.keep_result(self.run, result),
            "structured": result.structured,
            "failure": result.failure and self.runtime.scrubbed(result.failure),
            "inherited": self.execution.failed_by_call,
        }
        return handover.model_copy(update=ending)

    async def _withdrawn(self) -> list[int]:
        """In a retry or a fork, return the unfinished calls which the present code has replaced, where that is safe."""
        changed = [number for number, call in self.execution.open.items() if call.asked is None]
        return [n for n in changed if await calls.may_be_replaced(self.runtime, self.run, self.frame.function_call(n))]

    def _require_unchanged(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self.execution.require_unchanged(number)
