"""Ending a step: working out its output or its failure from the entries under it."""

from __future__ import annotations

from hardwon.activities import launching
from hardwon.activities.places import item_result
from hardwon.core import ids, limits, state
from hardwon.core.errors import UsageError
from hardwon.core.records import Decision, Failure, ModelCall, StepBegin, StepEnd, ToolCall, Verdict
from hardwon.journal import closing
from hardwon.journal.closing import Outcome
from hardwon.journal.journal import RunJournal
from hardwon.journal.reading import read_many


async def end(run: RunJournal, request: state.EndStep) -> bool:
    """Return whether the step completed."""
    ended = await run.get(ids.end(request.frame), StepEnd)
    ended = ended or await closing.close_step(run, request.frame, await _outcome(run, request))
    return ended.status == "completed"


async def _outcome(run: RunJournal, request: state.EndStep) -> Outcome:
    frame, begin = request.frame, await run.need(ids.begin(request.frame), StepBegin)
    if request.cancelled:
        return Outcome("cancelled")
    if request.fault:
        return Outcome("failed", failure=Failure(**vars(request.fault)))
    if (decision := await run.get(ids.decision(frame), Decision)) and decision.failure:
        return Outcome("failed", failure=decision.failure)
    match begin.step.shape:
        case "agent":
            return await _of_agent(run, frame, begin, request.turn)
        case "tool":
            return await _of_tool(run, frame)
        case "each":
            return await _of_items(run, frame, begin)
        case "chain":
            steps = (await run.start()).chains[str(begin.step.chain)].steps
            return await _of_steps(run, [ids.end(ids.step(frame, index)) for index in range(len(steps))])
        case "detach":
            try:
                return Outcome("completed", await run.keep_value(await launching.detach(run, frame, begin)), True)
            except UsageError as error:
                return Outcome("failed", failure=Failure(type="BadInput", message=str(error), teaches=False))


async def _of_agent(run: RunJournal, frame: str, begin: StepBegin, turn: int) -> Outcome:
    reply = await run.need(ids.model_call(frame, turn), ModelCall)
    verdict = await run.need(ids.verdict(frame, turn), Verdict) if begin.step.check and reply.answer else None
    if verdict and verdict.failure:
        return Outcome("failed", failure=verdict.failure, inherited=verdict.feedback is None)
    if reply.answer is None:
        return Outcome("failed", failure=reply.failure)
    return Outcome("completed", reply.answer, begin.step.output_schema is not None)


async def _of_tool(run: RunJournal, frame: str) -> Outcome:
    call = await run.need(ids.tool_call(frame, 0, 0), ToolCall)
    if call.failure is None:
        return Outcome("completed", call.output, call.structured)
    if ids.split_frame(frame)[1] == "r" and call.failure.refusal:
        return Outcome("completed", await run.keep(call.failure.message))  # a reviewer's way to give reasons
    return Outcome("failed", failure=call.failure, inherited=True)


async def _of_steps(run: RunJournal, positions: list[str]) -> Outcome:
    ends = [await run.get(position, StepEnd) for position in positions]
    if all(end is None or end.status in ("completed", "skipped") for end in ends):  # nothing kept a step from running
        return closing.of_chain([await run.need(position, StepEnd) for position in positions])
    return closing.of_chain(ends)


async def _of_items(run: RunJournal, frame: str, begin: StepBegin) -> Outcome:
    positions = [ids.end(ids.item(frame, index)) for index in range(begin.items)]
    found = {at: end for at, end in (await read_many(run, positions)).items() if isinstance(end, StepEnd)}
    if begin.step.on_error == "fail" and (failure := closing.first_failure(list(found.values()))):
        return Outcome("failed", failure=failure, inherited=True)
    ends = [found.get(position) or await run.need(position, StepEnd) for position in positions]
    if (size := sum(end.output.size for end in ends if end.output)) > limits.RESULT:
        message = f"The items gave {size:,} characters, and the limit is {limits.RESULT:,}. Have each give less."
        return Outcome("failed", failure=Failure(type="ResultTooLarge", message=message, teaches=False))
    return Outcome("completed", await run.keep_value([await item_result(run, end) for end in ends]), True)
