"""Refusing a repeated call: the guard against making a side effect twice.

A call may be a repeat in two ways. The identical call was made before and its outcome is unknown, or another branch of
the run's family has already started the same tool. The family's record (`journal/family.py`) holds both facts.

An agent that makes the same call with the same result turn after turn is stopped in `workflows/agent.py` instead.
"""

from __future__ import annotations

from hardwon.activities import approvals, families
from hardwon.activities.tool_calls import approval
from hardwon.activities.tool_calls.decisions import UNKNOWN_ADVICE
from hardwon.activities.tool_calls.pending_call import PendingCall
from hardwon.core.call_identity import CallIdentity
from hardwon.core.failures import FailureKind
from hardwon.core.payloads import NeedsApproval
from hardwon.core.records import Failure, ToolCall
from hardwon.tools.definition import AnyTool


async def refuse_or_ask(
    call: PendingCall, tool: AnyTool, identity: CallIdentity, repeatable: bool
) -> ToolCall | NeedsApproval | None:
    """Refuse a call that may be a repeat, or ask a person about it. Return None for a call that is no repeat."""
    specs = {name: other.spec for name, other in call.runtime.tools.items()}
    unknown = None if repeatable else await call.family.find_unknown(identity, specs)
    started_elsewhere = await _started_elsewhere(call, tool, repeatable)
    if not (unknown or started_elsewhere):
        return None
    # Only a model's repeat within one request is refused outright. By a later request, the user may have found out
    # that the first call had no effect.
    same_request = unknown is not None and unknown.request == call.family.lineage.request
    if same_request and not (approval.is_declared(call, tool) or started_elsewhere or call.is_step):
        message = "This call was not made, because the identical call was made before and gave no result."
        failure = Failure(type=FailureKind.REPEAT_REFUSED, message=message, teaches=False)
        return await call.record_failure(failure, UNKNOWN_ADVICE)
    warning = approvals.UNKNOWN if unknown else approvals.STARTED_ELSEWHERE
    return await approval.ask(call, dict(identity.validated or {}), warning=warning)


async def _started_elsewhere(call: PendingCall, tool: AnyTool, repeatable: bool) -> bool:
    """Return whether another branch of the family started this tool at a time when the tool was not idempotent."""
    if call.start.derived_from is None:
        return False
    if repeatable:
        return await call.family.started_elsewhere(tool.name)
    return not await call.family.claim_start(tool.name, families.guarded_names(call.start, call.runtime.tools))
