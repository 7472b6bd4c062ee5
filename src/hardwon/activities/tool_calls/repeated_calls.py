"""Refusing a repeated call: the guard against making a side effect twice.

A call may be a repeat in two ways. The same or a similar call was made before and its outcome is unknown, or another
branch of the run's family has already started the same tool. `journal/family.py` records both and compares the calls.

An agent that makes the same call with the same result turn after turn is stopped in `workflows/agent.py` instead.
"""

from __future__ import annotations

from hardwon.activities import families, waits
from hardwon.activities.runtime import Runtime
from hardwon.activities.tool_calls import approval
from hardwon.activities.tool_calls.decisions import UNKNOWN_ADVICE
from hardwon.activities.tool_calls.pending_call import PendingCall
from hardwon.core.call_identity import CallIdentity
from hardwon.core.failures import FailureKind
from hardwon.core.payloads import NeedsAnswer
from hardwon.core.position import Kind, Position
from hardwon.core.records import Attempt, Failure, StepBegin, StepEnd, ToolCall, ToolSpec
from hardwon.journal.family import Repeat
from hardwon.journal.journal import RunJournal
from hardwon.tools.definition import AnyTool


async def refuse_or_ask(
    call: PendingCall, tool: AnyTool, identity: CallIdentity, repeatable: bool
) -> ToolCall | NeedsAnswer | None:
    """Refuse a call that may be a repeat, or ask a person about it. Return None for a call that is no repeat."""
    specs = {name: other.spec for name, other in call.runtime.tools.items()}
    unknown = None if repeatable else await call.family.find_unknown(identity, specs)
    started_elsewhere = await _started_elsewhere(call, tool, identity, repeatable)
    if not (unknown or started_elsewhere):
        return None
    may_refuse = not (approval.is_declared(call, tool) or started_elsewhere or call.is_step)
    return await _hold_back(call, unknown, dict(identity.validated or {}), may_refuse=may_refuse)


async def refuse_or_ask_chain(call: PendingCall, spec: ToolSpec) -> ToolCall | NeedsAnswer | None:
    """Guard the call of a chain that is offered as a tool, in case the same call failed after a side effect."""
    specs = {name: other.spec for name, other in call.runtime.tools.items()} | call.start.tools | {spec.name: spec}
    unknown = await call.family.find_unknown(await call.identity(None), specs)
    if unknown is None:
        return None
    return await _hold_back(call, unknown, call.request.arguments, may_refuse=not call.family.lineage.is_forked)


async def side_effects_under(runtime: Runtime, run: RunJournal, frame: Position) -> list[str]:
    """Return the names of the tools with side effects, and of the detach steps, that were started under a frame."""
    names = set()
    for position in await run.positions():
        if position.kind not in (Kind.TOOL_CALL, Kind.END) or frame not in position.ancestors:
            continue
        if position.kind is Kind.END:
            begin = await run.need(position.frame.begin, StepBegin)
            if begin.step.shape == "detach" and (await run.need(position, StepEnd)).status == "completed":
                names.add(families.detach_name(begin.step.name))
            continue
        entry = await run.need(position, ToolCall)
        spec, tool = (await run.start(position)).tools.get(entry.name), runtime.tools.get(entry.name)
        acts = spec is not None and families.has_side_effects(spec, tool)
        if acts and (entry.reused_from or await run.get(position.attempt(0), Attempt)):
            names.add(entry.name)
    return sorted(names)


async def _hold_back(
    call: PendingCall, unknown: Repeat | None, arguments: approval.Arguments, *, may_refuse: bool
) -> ToolCall | NeedsAnswer:
    """Refuse an exact repeat within one request, and ask a person about any other possible repeat.

    A similar call may be meant as a new one. By a later request, the user may know that the first call had no effect.
    """
    if unknown is None:
        return await approval.ask(call, arguments, warning=waits.STARTED_ELSEWHERE, in_doubt=True)
    if may_refuse and unknown.exact and unknown.same_request:
        message = "This call was not made, because the identical call was made before and gave no result."
        failure = Failure(type=FailureKind.REPEAT_REFUSED, message=message, teaches=False)
        return await call.record_failure(failure, UNKNOWN_ADVICE)
    warning = waits.UNKNOWN if unknown.exact else waits.SIMILAR_UNKNOWN
    return await approval.ask(call, arguments, warning=warning, in_doubt=True)


async def _started_elsewhere(call: PendingCall, tool: AnyTool, identity: CallIdentity, repeatable: bool) -> bool:
    """Return whether another branch of the family started this tool at a time when the tool was not idempotent."""
    if call.start.derived_from is None:
        return False
    if repeatable:
        return await call.family.started_elsewhere(tool.name)
    known = families.guarded_names(call.start, call.runtime.tools)
    return not await call.family.claim_start(identity, tool.spec, known)
