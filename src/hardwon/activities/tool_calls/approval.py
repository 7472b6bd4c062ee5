"""Approval of a tool call: asking for it, and running the tool with exactly the arguments that were approved."""

from __future__ import annotations

import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from hardwon.activities import waits
from hardwon.activities.tool_calls.pending_call import PendingCall
from hardwon.activities.waits import Request
from hardwon.core.call_identity import as_json, with_omitted
from hardwon.core.failures import FailureKind
from hardwon.core.payloads import NeedsAnswer
from hardwon.core.records import Ask, Failure, Text, ToolCall
from hardwon.tools import executor
from hardwon.tools.definition import AnyTool, BadArguments
from hardwon.util.text import map_strings, shorten

Arguments = dict[str, Any]
Validate = Callable[[Arguments], Awaitable[Arguments]]


def is_declared(call: PendingCall, tool: AnyTool) -> bool:
    """Return whether the tool may need approval, either in the run's snapshot or on this worker."""
    return call.start.tools[tool.name].approval or tool.spec.approval


async def is_needed(call: PendingCall, tool: AnyTool, keywords: Arguments) -> bool:
    """Return whether the tool step, or the tool's own rule, wants this call approved."""
    if call.is_step and call.begin.step.approval:
        return True
    return is_declared(call, tool) and await executor.needs_approval(tool, keywords)


async def ask(
    call: PendingCall,
    arguments: Arguments,
    after: Request | None = None,
    *,
    warning: str = "",
    in_doubt: bool = False,
    attempts: int = 0,
) -> NeedsAnswer:
    """Record a request for approval of the call with these arguments. `after` is the call's latest request."""
    tool = call.runtime.tools.get(call.request.name)
    request = Ask(
        time=time.time(),
        until=waits.deadline(call.start, call.begin),
        step=call.begin.label,
        tool=call.request.name,
        arguments=await call.run.keep_value(as_json(_to_show(call, arguments))),
        warning=warning,
        value_schema=tool.spec.parameters if tool and not call.start.tools[tool.name].chain else None,
        in_doubt=in_doubt,
        attempts=attempts,
        corrected=call.corrected,
    )
    return (await waits.ask(call.run, call.position, request, after.number + 1 if after else 0)).needed


def asks_when_in_doubt(call: PendingCall) -> bool:
    """Return whether a person settles an unknown outcome of this call, as a tool step has no model to do so.

    In a run that release 0.1 began, the step fails, as that release said it would.
    """
    return call.is_step and call.start.lineage is not None


async def ask_in_doubt(call: PendingCall, arguments: Arguments, failure: Failure, attempts: int) -> NeedsAnswer:
    """Ask a person whether the last of a call's attempts, which gave no result, had its effect."""
    cause = shorten(call.runtime.scrubbed(failure).message, 300)
    warning = f"This call gave no result, so it may have taken effect. {failure.type}: {cause}"
    latest = await waits.latest_request(call.run, call.position)
    if latest and latest.ask.attempts == attempts:  # another worker took this one for dead, and has asked
        return latest.needed
    return await ask(call, arguments, latest, warning=warning, in_doubt=True, attempts=attempts)


async def unless_granted(call: PendingCall, request: Request) -> ToolCall | NeedsAnswer | None:
    """Return None if the request was approved. Otherwise go on waiting, or record the answer as the call's result."""
    if (decision := request.decision) is None:
        return request.needed
    if decision.value:
        result = await call.run.value(decision.value)
        if isinstance(result, str):
            return await call.record(result)
        return await call.record(json.dumps(result, ensure_ascii=False), structured=call.is_step)
    if decision.failure and request.ask.attempts:
        message = f"{request.ask.warning} The request to settle it was {decision.said}"
        return await call.record_failure(Failure(type=FailureKind.OUTCOME_UNKNOWN, message=message, teaches=False), "")
    if decision.failure:
        advice = "The call was not made. Do not repeat it. Go on without it, or tell the user."
        return await call.record_failure(decision.failure, advice)
    return None


async def approved_arguments(
    call: PendingCall, request: Request, arguments: Arguments, validate: Validate
) -> Arguments | ToolCall | NeedsAnswer:
    """Return the validated arguments that a person approved, or the entry of a call that is not to be made.

    A deploy may have changed a default since the person saw the arguments. The approved value is then passed
    explicitly. If the tool no longer accepts that value, the person is asked again.
    """
    if request.ask.corrected:
        arguments = await _correct(call, request.ask.corrected, arguments, validate)
    if held := await unless_granted(call, request):
        return held
    assert request.decision
    if request.decision.arguments:
        return await _corrected_arguments(call, request, request.decision.arguments, arguments, validate)

    def as_shown(validated: Arguments) -> Any:
        return map_strings(_to_show(call, validated), call.run.journal.scrub)

    shown, now = await call.run.value(request.ask.arguments), as_shown(arguments)
    if now != shown:
        with suppress(BadArguments):
            arguments = await validate(_with_shown_values(call.request.arguments, now, shown))
    if as_shown(arguments) == shown:
        return arguments
    return await _ask_again(call, request, arguments, waits.TOOL_CHANGED)


async def arguments_of_attempt(
    call: PendingCall, request: Request | None, arguments: Arguments, validate: Validate
) -> Arguments:
    """Return the validated arguments with which an interrupted attempt ran, which a person may have corrected."""
    if request and (corrected := (request.decision and request.decision.arguments) or request.ask.corrected):
        with suppress(BadArguments):
            return await _correct(call, corrected, arguments, validate)
    return arguments


async def _corrected_arguments(
    call: PendingCall, request: Request, corrected: Text, arguments: Arguments, validate: Validate
) -> Arguments | NeedsAnswer:
    """Return a person's own arguments, validated. Ask again if the tool refuses them or they may repeat a call."""
    try:
        arguments = await _correct(call, corrected, arguments, validate)
    except BadArguments as error:
        warning = f"The tool refused the corrected arguments, so it has not run with them. {shorten(str(error), 500)}"
        return await _ask_again(call, request, arguments, warning)
    specs = {name: tool.spec for name, tool in call.runtime.tools.items()}
    if request.ask.in_doubt or specs[call.request.name].idempotent:
        return arguments
    if await call.family.find_unknown(await call.identity(arguments), specs):
        return await ask(call, arguments, request, warning=waits.SIMILAR_UNKNOWN, in_doubt=True)
    return arguments


async def _correct(call: PendingCall, corrected: Text, arguments: Arguments, validate: Validate) -> Arguments:
    """Give the call a person's arguments in place of `arguments`, and return them validated. Raises BadArguments."""
    given = await call.run.value(corrected)
    validated = await validate(given)
    call.proposed = call.proposed or await call.identity(arguments)
    call.request = call.request.model_copy(update={"arguments": given})
    call.corrected = corrected
    return validated


async def _ask_again(call: PendingCall, request: Request, arguments: Arguments, warning: str) -> NeedsAnswer:
    """Ask anew because an approval cannot be used. The new request is still about any doubt of the last one."""
    asked = request.ask
    if asked.in_doubt:
        warning = f"{warning} An earlier call may have taken effect."
    return await ask(call, arguments, request, warning=warning, in_doubt=asked.in_doubt, attempts=asked.attempts)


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
