"""Approval of a tool call: asking for it, and running the tool with exactly the arguments that were approved."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from hardwon.activities import approvals
from hardwon.activities.tool_calls.pending_call import PendingCall
from hardwon.core.call_identity import as_json, with_omitted
from hardwon.core.payloads import NeedsApproval
from hardwon.core.records import Ask, Decision, ToolCall
from hardwon.tools import executor
from hardwon.tools.definition import AnyTool, BadArguments
from hardwon.util.text import map_strings

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """A request for approval of a call, with its decision if it has one."""

    number: int
    ask: Ask
    decision: Decision | None


def is_declared(call: PendingCall, tool: AnyTool) -> bool:
    """Return whether the tool may need approval, either in the run's snapshot or on this worker."""
    return call.start.tools[tool.name].approval or tool.spec.approval


async def is_needed(call: PendingCall, tool: AnyTool, keywords: Arguments) -> bool:
    """Return whether the tool step, or the tool's own rule, wants this call approved."""
    if call.is_step and call.begin.step.approval:
        return True
    return is_declared(call, tool) and await executor.needs_approval(tool, keywords)


async def ask(call: PendingCall, arguments: Arguments, number: int = 0, warning: str = "") -> NeedsApproval:
    """Record a request for approval of the call with these arguments."""
    position = call.position.approval_request(number)
    until = await approvals.ask(
        call.run, call.start, position, call.begin, call.request.name, _to_show(call, arguments), warning
    )
    return NeedsApproval(until, number)


async def latest_request(call: PendingCall) -> Request | None:
    """Return the newest request for approval of a call. A call has several if its tool changed after an approval."""
    latest = None
    for number in count():
        position = call.position.approval_request(number)
        asked = await call.run.get(position.ask, Ask)
        if asked is None:
            break
        latest = Request(number, asked, await call.run.get(position.decision, Decision))
    return latest


async def unless_granted(call: PendingCall, request: Request) -> ToolCall | NeedsApproval | None:
    """Return None if the request was approved. Otherwise go on waiting, or record the refusal as the call's result."""
    if request.decision is None:
        return NeedsApproval(request.ask.until, request.number)
    if request.decision.failure:
        advice = "The call was not made. Do not repeat it. Go on without it, or tell the user."
        return await call.record_failure(request.decision.failure, advice)
    return None


async def approved_arguments(
    call: PendingCall, request: Request, arguments: Arguments, validate: Callable[[Arguments], Awaitable[Arguments]]
) -> Arguments | ToolCall | NeedsApproval:
    """Return the validated arguments that a person approved, or the entry of a call that was rejected.

    A deploy may have changed a default since the person saw the arguments. The approved value is then passed
    explicitly. If the tool no longer accepts that value, the person is asked again.
    """
    if held := await unless_granted(call, request):
        return held

    def as_shown(validated: Arguments) -> Any:
        return map_strings(_to_show(call, validated), call.run.journal.scrub)

    shown, now = await call.run.value(request.ask.arguments), as_shown(arguments)
    if now != shown:
        with suppress(BadArguments):
            arguments = await validate(_with_shown_values(call.request.arguments, now, shown))
    if as_shown(arguments) == shown:
        return arguments
    return await ask(call, arguments, request.number + 1, approvals.TOOL_CHANGED)


def _to_show(call: PendingCall, validated: Arguments) -> Any:
    """Return the arguments as a person sees them: the validated values, and everything else that the caller sent."""
    return with_omitted(as_json(validated), call.request.arguments)


def _with_shown_values(sent: Any, now: Any, shown: Any) -> Any:
    """Return the arguments that were `sent`, with the `shown` value wherever the tool would `now` use another."""
    if isinstance(sent, dict) and isinstance(now, dict) and isinstance(shown, dict):
        changed = [key for key in shown if key in now and now[key] != shown[key]]
        return sent | {key: _with_shown_values(sent.get(key), now[key], shown[key]) for key in changed}
    if all(isinstance(value, list) for value in (sent, now, shown)) and len(sent) == len(now) == len(shown):
        return [_with_shown_values(*values) for values in zip(sent, now, shown, strict=True)]
    return sent if now == shown else shown
