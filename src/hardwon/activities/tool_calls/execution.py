"""Making one tool call. Whatever goes wrong is recorded as the call's result, with advice on what to do next."""

from __future__ import annotations

import asyncio
import time
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio.exceptions import ApplicationError

from hardwon import limits
from hardwon.activities import deploys, families, steps, waits
from hardwon.activities.inflight import hand_over_if_slow
from hardwon.activities.runtime import Runtime
from hardwon.activities.steps.tool import ToolShape
from hardwon.activities.tool_calls import approval, copied_values, decisions, repeated_calls
from hardwon.activities.tool_calls.ask_user import ask_user
from hardwon.activities.tool_calls.decisions import UNKNOWN_ADVICE, AttemptKind, ReportError, ReportUnknown, TryAgain
from hardwon.activities.tool_calls.pending_call import PendingCall
from hardwon.activities.tool_calls.read_more import read_page
from hardwon.agent import prompts
from hardwon.agent.conversation import PAGER
from hardwon.core import ids, payloads, queues
from hardwon.core.call_identity import CallIdentity
from hardwon.core.failures import FailureKind
from hardwon.core.payloads import CallFinished, NeedsAnswer, NeedsChain
from hardwon.core.position import RUN_END, Kind, Position
from hardwon.core.records import Attempt, Failure, ModelCall, RunEnd, StepBegin, StepEnd, ToolCall, ToolSpec
from hardwon.errors import TransientToolError, suggest
from hardwon.isolation import pool
from hardwon.journal import attempts
from hardwon.journal.finalize import close_step
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import step_call
from hardwon.learning import copy_guard
from hardwon.schemas import json_schema
from hardwon.tools import builtin, executor
from hardwon.tools.activity_tools import ActivityTool
from hardwon.tools.changes import takes_same_parameters
from hardwon.tools.definition import AnyTool, BadArguments

_VALIDATION_TIMEOUT = 60.0
_INTERRUPTED = Failure(type=FailureKind.OUTCOME_UNKNOWN, message="The worker stopped during this call.", teaches=False)


async def call(runtime: Runtime, run: RunJournal, position: Position) -> payloads.ToolCallResult:
    """Make the tool call at a position unless the journal has its result, or say what must happen first."""
    pending = await _load(runtime, run, position)
    result = await run.get(position, ToolCall) or await _make(pending)
    if isinstance(result, ToolCall) and pending.is_step and position.frame.kind is Kind.FUNCTION_CALL:
        # Ending the step here saves one activity for each call of a chain's function.
        await close_step(run, position.frame, await ToolShape().outcome(run, position.frame, pending.begin, 0))
    return payloads.ToolCallResult.of(_summarize(pending, result) if isinstance(result, ToolCall) else result)


async def _load(runtime: Runtime, run: RunJournal, position: Position) -> PendingCall:
    begin = await run.need(position.frame.begin, StepBegin)
    is_step = steps.shape_of(begin.step).is_single_call
    if is_step:
        request, asked_by = await step_call(run, begin), begin.reused_from
    else:
        reply = await run.need(position.parent, ModelCall)
        request, asked_by = reply.calls[position.number], reply.reused_from
    start = await run.start(position)
    family = await families.family_of(run, start, runtime.tools)
    return PendingCall(runtime, run, family, start, begin, position, request, is_step, asked_by)


def _summarize(call: PendingCall, entry: ToolCall) -> CallFinished:
    """Return what the workflow needs to know about a finished call to tell whether the agent is stuck."""
    result = entry.failure.message if entry.failure else entry.output.blob or entry.output.head
    result += "".join(file.blob for file in entry.files)
    digest = int(ids.digest(entry.name, entry.arguments.blob or entry.arguments.head, result)[:11], 16)
    # Whether a repeat may be polling depends on the kind of tool and of failure. The text of a result cannot show it.
    spec, tool = call.start.tools.get(entry.name), call.runtime.tools.get(entry.name)
    acts = spec is not None and (not spec.idempotent or spec.chain is not None)
    if entry.name == PAGER.name or (tool and getattr(tool.function, "__module__", None) == builtin.__name__):
        return CallFinished(digest, may_change=False, acts=acts)
    if entry.failure is None or entry.failure.type == TransientToolError.__name__:
        return CallFinished(digest, may_change=True, acts=acts)
    # A ToolError may mean "not finished yet" or "never". It gets the same limited repeats as a call that acts.
    return CallFinished(digest, may_change=entry.failure.refusal, acts=acts or entry.failure.refusal)


async def _make(call: PendingCall) -> ToolCall | NeedsAnswer | NeedsChain:
    """Find the tool, validate the arguments, and make attempts until the call has a result or must wait."""
    name, offered = call.request.name, call.begin.step.tools
    if name not in offered and name != PAGER.name and not call.is_step:
        hint = f"The tools are: {', '.join(offered)}." if offered else "There are no tools. Give your answer."
        nearest = suggest(name, offered)
        message = f"Unknown tool {name!r}. {nearest + ' ' if nearest.endswith('?') else ''}{hint}"
        return await call.record_failure(Failure(type=FailureKind.UNKNOWN_TOOL, message=message), advice="")
    spec, tool = call.start.tools.get(name, PAGER), call.runtime.tools.get(name)
    if copied := await copied_values.find(call, spec):
        return await _record_not_made(call, spec, copied, copy_guard.ADVICE)
    try:
        if call.request.problem:
            raise BadArguments(call.request.problem)
        if spec is PAGER:
            text, page = await read_page(call.run, call.position.frame, call.position.turn, call.request.arguments)
            return await call.record(text, page=page)
        if spec.chain:
            return await _call_chain(call, spec)
        if tool is None:
            return await _tool_missing(call, spec)
        arguments = await _validate(call.run, tool, call.request.arguments)
        if tool is builtin.ask_user:
            return await ask_user(call, arguments["question"])
        while True:
            if result := await _attempt(call, tool, spec, arguments):
                return result
    except BadArguments as error:
        return await _bad_arguments(call, spec, None if spec.chain else tool, error)


async def _attempt(
    call: PendingCall, tool: AnyTool, spec: ToolSpec, arguments: dict[str, Any]
) -> ToolCall | NeedsAnswer | None:
    """Make one attempt at the call, if it is allowed. Return None if another worker claimed the attempt first."""
    run, owner = call.run, call.runtime.owner
    repeatable = spec.idempotent and tool.spec.idempotent
    slot = await attempts.wait_for_result_or_slot(run, call.position, ToolCall, owner, repeatable=repeatable)
    if isinstance(slot, ToolCall):
        return slot
    if collected := await _collect(call, tool, slot.interrupted):
        return collected
    is_copied_step = call.is_step and bool(call.begin.reused_from)
    kind = decisions.next_attempt(slot, repeatable=repeatable, is_copied_step=is_copied_step, run_began=call.start.time)
    request = await waits.latest_request(run, call.position)
    validate = partial(_validate, run, tool)
    # A request that was made after the last attempt is about that attempt, so its answer says what follows.
    if kind is AttemptKind.NONE and not (request and request.ask.attempts == slot.number):
        assert slot.interrupted
        call.began = slot.interrupted.time
        arguments = await approval.arguments_of_attempt(call, request, arguments, validate)
        await call.note_unknown(await call.identity(arguments), spec)
        if approval.asks_when_in_doubt(call) and not repeatable:
            return await approval.ask_in_doubt(call, arguments, _INTERRUPTED, slot.number)
        return await call.record_failure(_INTERRUPTED, UNKNOWN_ADVICE)
    if kind is AttemptKind.INHERITED and not repeatable:
        # The guard against repeated calls then asks a person.
        await call.family.record_unknown(await call.identity(arguments), spec)

    if request:
        approved = await approval.approved_arguments(call, request, arguments, validate)
        if not isinstance(approved, dict):
            return approved
        arguments = approved
    identity = await call.identity(arguments)
    context: dict[str, Any] = {}
    if tool.context_parameters:
        context = dict.fromkeys(tool.context_parameters, await call.tool_context(identity, repeatable))
    if request is None and kind is not AttemptKind.REPEAT:
        if held := await repeated_calls.refuse_or_ask(call, tool, identity, repeatable):
            return held
        if await approval.is_needed(call, tool, arguments | context):
            return await approval.ask(call, arguments)
    return await _run_tool(call, tool, spec, arguments | context, identity, slot, repeatable)


async def _run_tool(
    call: PendingCall,
    tool: AnyTool,
    spec: ToolSpec,
    keywords: dict[str, Any],
    identity: CallIdentity,
    slot: attempts.NextAttempt,
    repeatable: bool,
) -> ToolCall | NeedsAnswer | None:
    """Claim the attempt, run the tool and record what came of it. Return None if another worker claimed it first."""
    run = call.run
    if not repeatable and call.start.derived_from:
        await call.family.record_fork_call(identity, tool.spec)
        await call.family.record_start(tool.name)
    call.began = time.time()
    workflow = None
    if isinstance(tool, ActivityTool):
        tool = tool.in_workflow(workflow := queues.activity_workflow(run.execution, call.position.attempt(slot.number)))
    if not await attempts.begin(run, call.position, slot, call.runtime.owner, spec.timeout, workflow):
        return None
    # A worker that was frozen may get here after the run has ended and a retry has taken over the run's calls.
    if not repeatable and await run.get(RUN_END, RunEnd):
        raise ApplicationError("The run has ended.", type=FailureKind.CANCELLED, non_retryable=True)
    with call.runtime.around_tool(run.execution, call.position), hand_over_if_slow():
        outcome = await executor.call(tool, keywords, spec.timeout)
    if outcome.failure is None:
        return await _record_result(call, outcome)
    match decisions.after_failure(outcome, spec.name, repeatable=repeatable, earlier_errors=slot.errors):
        case ReportUnknown() if outcome.unknown and approval.asks_when_in_doubt(call):
            await call.note_unknown(identity, spec)
            needed = await approval.ask_in_doubt(call, dict(identity.validated or {}), outcome.failure, slot.number + 1)
            # The error lets a next attempt begin, so it is written only once the request stands in that attempt's way.
            await attempts.fail(run, call.position, slot, call.runtime.scrubbed(outcome.failure))
            return needed
        case ReportUnknown(advice):
            return await call.record_unknown(identity, spec, outcome.failure, advice)
        case ReportError(advice):
            return await call.record_failure(outcome.failure, advice)
        case TryAgain(seconds):
            await attempts.fail(run, call.position, slot, call.runtime.scrubbed(outcome.failure))
            delay = timedelta(seconds=seconds)
            raise ApplicationError(
                f"Tool {spec.name} failed for now.", type=outcome.failure.type, next_retry_delay=delay
            )


async def _collect(call: PendingCall, tool: AnyTool, interrupted: Attempt | None) -> ToolCall | None:
    """Record the result of a user's activity that went on after its call's worker stopped, if it has a result."""
    if interrupted and interrupted.workflow and isinstance(tool, ActivityTool):
        outcome = await executor.call(tool.in_workflow(interrupted.workflow, start=False), {}, interrupted.timeout)
        if outcome.failure is None:
            call.began = interrupted.time
            return await _record_result(call, outcome)
    return None


async def _record_result(call: PendingCall, outcome: executor.ToolOutcome) -> ToolCall:
    if call.is_step and outcome.value is not None:
        return await call.record(outcome.value, files=outcome.files, structured=True)
    return await call.record(outcome.output, files=outcome.files)


async def _call_chain(call: PendingCall, spec: ToolSpec) -> ToolCall | NeedsAnswer | NeedsChain:
    """Ask the workflow to run a chain that is offered as a tool or, once the chain has ended, record its output."""
    frame = call.position.called_chain
    if end := await call.run.get(frame.end, StepEnd):
        call.began = (await call.run.need(frame.begin, StepBegin)).time
        if end.output:
            return await call.record(await call.run.text(end.output))
        failure = end.failure or Failure(type=FailureKind.CANCELLED, message="The chain was stopped.")
        # The chain's failed step already gives a lesson, so the call does not give the same lesson again.
        failure = failure.model_copy(update={"teaches": False})
        if started := await repeated_calls.side_effects_under(call.runtime, call.run, frame):
            advice = (
                f"Before it failed, it had already run: {', '.join(started)}. Do not repeat this call. Tell the user."
            )
            return await call.record_unknown(await call.identity(None), spec, failure, advice)
        return await call.record_failure(failure, "Try another way.")
    if faults := await pool.run_in_thread(
        lambda: json_schema.validation_errors(spec.parameters, call.request.arguments)
    ):
        raise BadArguments("; ".join(faults) + ".")
    if frame.chain_depth >= limits.DEPTH:
        failure = Failure(type=FailureKind.TOO_DEEP, message=f"Chains nest at most {limits.DEPTH} deep.")
        return await call.record_failure(failure, "Do the work yourself.")
    if request := await waits.latest_request(call.run, call.position):
        return await approval.unless_granted(call, request) or NeedsChain()
    return await repeated_calls.refuse_or_ask_chain(call, spec) or NeedsChain()


async def _tool_missing(call: PendingCall, spec: ToolSpec) -> ToolCall:
    """Wait for a worker that has the tool, and record an error if none comes."""
    message = f"This worker has no tool {spec.name!r}."
    deploys.hand_back(call.runtime, message)
    failure = Failure(type=FailureKind.TOOL_MISSING, message=message, teaches=False)
    return await _record_not_made(call, spec, failure, "Try another way.")


async def _bad_arguments(call: PendingCall, spec: ToolSpec, tool: AnyTool | None, error: BadArguments) -> ToolCall:
    """Record that a call's arguments do not fit, unless they were written for the tool as another worker has it."""
    reply = None if call.is_step else await call.run.need(call.position.parent, ModelCall)
    offered = reply.changed_tools.get(spec.name, spec) if reply else spec
    failure = Failure(type=FailureKind.BAD_ARGUMENTS, message=f"Bad arguments for {spec.name}. {error}")
    if tool is None or takes_same_parameters(tool, offered.parameters):
        return await _record_not_made(call, spec, failure, prompts.usage(offered))
    # A model can be given the new schema, so its call waits only for a live worker. A tool step has no other way.
    if call.is_step or await deploys.another_worker_has(call.runtime, offered):
        deploys.hand_back(call.runtime, f"This worker's tool {spec.name!r} takes other parameters than the run's.")
    message = f"The parameters of {spec.name} have changed. {error}"
    failure = Failure(type=FailureKind.BAD_ARGUMENTS, message=message, teaches=False)
    return await _record_not_made(call, spec, failure, prompts.usage(tool.spec))


async def _record_not_made(call: PendingCall, spec: ToolSpec, failure: Failure, advice: str) -> ToolCall:
    """Record that this worker cannot make the call, unless a worker with other tools has already begun the call."""
    found = await attempts.wait_for_result_or_slot(
        call.run, call.position, ToolCall, call.runtime.owner, repeatable=spec.idempotent
    )
    if isinstance(found, ToolCall):
        return found
    if found.interrupted and not spec.idempotent:
        return await call.record_unknown(await call.identity(None), spec, _INTERRUPTED, UNKNOWN_ADVICE)
    return await call.record_failure(failure, advice)


async def _validate(run: RunJournal, tool: AnyTool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Validate a call's arguments off the event loop, since validators are the user's code. Raises BadArguments."""
    try:
        async with asyncio.timeout(max(tool.spec.timeout, _VALIDATION_TIMEOUT)):
            return await pool.run_in_thread(lambda: tool.check(arguments), run.execution)
    except BadArguments:
        raise
    except TimeoutError:
        raise BadArguments("Their validation did not end in time.") from None
    except Exception as error:
        raise BadArguments(f"{type(error).__name__}: {error}") from None
