"""One tool call. Whatever goes wrong with it becomes an observation that says what to do next."""

from __future__ import annotations

import asyncio
import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from hardwon import limits
from hardwon.activities import approvals, families, polling
from hardwon.activities.read_more import read_page
from hardwon.activities.runs import TRIES_FOR_ANOTHER_WORKER
from hardwon.activities.runtime import Runtime
from hardwon.agent import prompts
from hardwon.agent.conversation import PAGER
from hardwon.core import ids, payloads
from hardwon.core.call_identity import CallIdentity, as_json
from hardwon.core.failures import FailureKind
from hardwon.core.position import RUN_END, Position
from hardwon.core.records import (
    CallRequest,
    Failure,
    ModelCall,
    RunEnd,
    RunStart,
    StepBegin,
    StepEnd,
    Text,
    ToolCall,
    ToolSpec,
)
from hardwon.errors import suggest
from hardwon.isolation import pool
from hardwon.journal import attempts
from hardwon.journal.family import Family
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import step_call
from hardwon.learning.extract import fault_of
from hardwon.schemas import json_schema
from hardwon.tools import executor
from hardwon.tools.definition import AnyTool, BadArguments, ToolContext
from hardwon.util.text import map_strings

MOST_ERRORS = 3
MOST_ATTEMPTS = 10
"""Crashes count here too, so a tool that kills its worker does not kill one after another for ever."""

_VALIDATION_TIMEOUT = 60.0
_UNKNOWN = "Its outcome is unknown: it may have taken effect. Do not repeat it. Check another way, or tell the user."

_INTERRUPTED = Failure(type=FailureKind.OUTCOME_UNKNOWN, message="The worker stopped during this call.", teaches=False)


async def call(runtime: Runtime, run: RunJournal, position: Position) -> payloads.ToolCallResult:
    frame = position.frame
    begin = await run.need(frame.begin, StepBegin)
    if begin.step.shape == "tool":
        request, author = await step_call(run, begin), begin.reused_from
    else:
        reply = await run.need(position.parent, ModelCall)
        request, author = reply.calls[position.number], reply.reused_from
    start = await run.start()
    family = await families.family_of(run, start, runtime.tools)
    entry = await _ToolCall(runtime, run, family, start, begin, position, request, author).result()
    if isinstance(entry, payloads.ToolCallResult):
        return entry
    result = entry.failure.message if entry.failure else entry.output.blob or entry.output.head
    digest = int(ids.digest(entry.name, entry.arguments.blob or entry.arguments.head, result)[:11], 16)
    spec = start.tools.get(entry.name)
    acts = spec is not None and (not spec.idempotent or spec.chain is not None)
    return payloads.ToolCallResult(
        digest, may_change=polling.may_change(entry, runtime.tools.get(entry.name)), acts=acts
    )


@dataclass
class _ToolCall:
    _runtime: Runtime
    _run: RunJournal
    _family: Family
    _start: RunStart
    _begin: StepBegin
    _position: Position
    _request: CallRequest
    _author: str | None
    """The run that asked for the call, if that was another."""
    _began: float = field(default_factory=time.time)

    @property
    def _is_step(self) -> bool:
        return self._begin.step.shape == "tool"

    async def result(self) -> ToolCall | payloads.ToolCallResult:
        """Return the call's entry, or what the workflow must see to first."""
        if entry := await self._run.get(self._position, ToolCall):
            return entry
        name, offered = self._request.name, self._begin.step.tools
        if name not in offered and name != PAGER.name and not self._is_step:
            hint = f"The tools are: {', '.join(offered)}." if offered else "There are no tools. Give your answer."
            nearest = suggest(name, offered)
            message = f"Unknown tool {name!r}. {nearest + ' ' if nearest.endswith('?') else ''}{hint}"
            return await self._failed(Failure(type=FailureKind.UNKNOWN_TOOL, message=message))
        spec = self._start.tools.get(name, PAGER)
        try:
            if self._request.problem:
                raise BadArguments(self._request.problem)
            if spec is PAGER:
                frame, turn = self._position.frame, self._position.turn
                text, page = await read_page(self._run, frame, turn, self._request.arguments)
                return await self._record(text, page=page)
            if spec.chain:
                return await self._chain(spec)
            if (tool := self._runtime.tools.get(name)) is None:
                return await self._missing(spec)
            arguments = await _validate(self._run, tool, self._request.arguments)
        except BadArguments as error:
            failure = Failure(type=FailureKind.BAD_ARGUMENTS, message=f"Bad arguments for {name}. {error}")
            return await self._not_made(spec, failure, prompts.usage(spec))
        while (found := await self._attempt(tool, spec, arguments)) is None:
            pass
        return found

    async def _attempt(
        self, tool: AnyTool, spec: ToolSpec, arguments: dict[str, Any]
    ) -> ToolCall | payloads.ToolCallResult | None:
        """Return None if another worker took the opening."""
        run, owner = self._run, self._runtime.owner
        repeatable = spec.idempotent and tool.spec.idempotent
        opening = await attempts.wait_for_result_or_slot(run, self._position, ToolCall, owner, repeatable=repeatable)
        if isinstance(opening, ToolCall):
            return opening
        identity, cut_short = await self._identity(arguments), opening.interrupted
        # A step has no model to find another way, so in a retry a person decides whether its call is made again.
        inherited = bool(
            self._is_step
            and cut_short
            and self._begin.reused_from
            and opening.number == 1
            and cut_short.time < self._start.time
        )
        if cut_short and not inherited and (not repeatable or opening.number >= MOST_ATTEMPTS):
            self._began = cut_short.time
            return await self._unknown(identity, spec, _INTERRUPTED)
        if inherited and not repeatable:
            await self._family.record_unknown(identity, spec)

        context = dict.fromkeys(tool.context_parameters, await self._context(tool, identity, repeatable))
        if request := await approvals.latest_request(run, self._position):
            approved = await self._as_approved(tool, arguments, request)
            if not isinstance(approved, dict):
                return approved
            arguments = approved
        elif (opening.number == 0 or inherited) and (held := await self._guard(tool, identity, context, repeatable)):
            return held
        if not repeatable and self._start.derived_from:
            await self._family.record_start(tool.name)

        self._began = time.time()
        if not await attempts.begin(run, self._position, opening, owner, spec.timeout):
            return None
        # A worker that was frozen may come here after the run has ended and a retry has taken over its calls.
        if not repeatable and await run.get(RUN_END, RunEnd):
            raise ApplicationError("The run has ended.", type=FailureKind.CANCELLED, non_retryable=True)
        with self._runtime.around_tool(run.execution, self._position):
            outcome = await executor.call(tool, arguments | context, spec.timeout)
        if outcome.failure is None:
            structured = self._is_step and outcome.value is not None
            return await self._record(outcome.value or "" if structured else outcome.output, structured=structured)
        if outcome.unknown and not repeatable:
            return await self._unknown(identity, spec, outcome.failure)
        if outcome.ran and not repeatable:
            return await self._unknown(identity, spec, outcome.failure, "Do not repeat this call.")
        if outcome.transient and repeatable and opening.errors + 1 < MOST_ERRORS:
            await attempts.fail(run, self._position, opening, self._runtime.scrubbed(outcome.failure))
            delay = timedelta(seconds=0.5 * 2**opening.errors)
            raise ApplicationError(
                f"Tool {spec.name} failed for now.", type=outcome.failure.type, next_retry_delay=delay
            )
        if outcome.transient or outcome.unknown:
            return await self._failed(outcome.failure, "The tool is in trouble, so try another way.")
        named = set(re.findall(r"[\w-]+", outcome.failure.message[: limits.HEAD])) - {spec.name}
        # A name such as `search` is also a word, so only one that cannot be counts as pointing to that tool.
        if other := next((name for name in self._begin.step.tools if name in named and not name.isalpha()), None):
            return await self._failed(outcome.failure, f"If it helps, call {other}, and after that {spec.name} again.")
        return await self._failed(outcome.failure, f"If the input was wrong, call {spec.name} again with a new input.")

    async def _guard(
        self, tool: AnyTool, identity: CallIdentity, context: dict[str, Any], repeatable: bool
    ) -> ToolCall | payloads.ToolCallResult | None:
        """Refuse a call or ask for its approval, if it may not simply be made."""
        arguments = dict(identity.validated or {})
        has_approval = self._start.tools[tool.name].approval or tool.spec.approval
        specs = {name: other.spec for name, other in self._runtime.tools.items()}
        unknown = None if repeatable else await self._family.find_unknown(identity, specs)
        started_elsewhere = await self._started_elsewhere(tool, repeatable)
        # In a later message, the user may have found out that the call had no effect, so a person is asked.
        same_request = unknown and unknown.request == self._family.lineage.request
        if same_request and not (has_approval or started_elsewhere or self._is_step):
            message = "This call was not made, because the identical call was made before and gave no result."
            return await self._failed(
                Failure(type=FailureKind.REPEAT_REFUSED, message=message, teaches=False), _UNKNOWN
            )
        if unknown or started_elsewhere:
            return await self._ask(arguments, warning=approvals.UNKNOWN if unknown else approvals.STARTED_ELSEWHERE)
        step_asks = self._is_step and self._begin.step.approval
        if step_asks or (has_approval and await executor.needs_approval(tool, arguments | context)):
            return await self._ask(arguments)
        return None

    async def _started_elsewhere(self, tool: AnyTool, repeatable: bool) -> bool:
        """Return whether another branch of the family has started this tool when it was not idempotent."""
        if self._start.derived_from is None:
            return False
        if repeatable:
            return await self._family.started_elsewhere(tool.name)
        return not await self._family.claim_start(tool.name, families.guarded_names(self._start, self._runtime.tools))

    async def _as_approved(
        self, tool: AnyTool, arguments: dict[str, Any], request: approvals.Request
    ) -> dict[str, Any] | ToolCall | payloads.ToolCallResult:
        """Return exactly the arguments that a person approved. If the tool no longer takes those, ask again."""
        if request.decision is None:
            return payloads.ToolCallResult(ask_until=request.ask.until, ask_number=request.number)
        if request.decision.failure:
            advice = "The call was not made. Do not repeat it. Go on without it, or tell the user."
            return await self._failed(request.decision.failure, advice)

        def as_shown(validated: dict[str, Any]) -> Any:
            return map_strings(as_json(validated), self._run.journal.scrub)

        shown = await self._run.value(request.ask.arguments)
        if (now := as_shown(arguments)) != shown:
            with suppress(BadArguments):
                pinned = approvals.with_shown_values(self._request.arguments, now, shown)
                arguments = await _validate(self._run, tool, pinned)
        if as_shown(arguments) == shown:
            return arguments
        return await self._ask(arguments, request.number + 1, approvals.TOOL_CHANGED)

    async def _ask(self, arguments: dict[str, Any], number: int = 0, warning: str = "") -> payloads.ToolCallResult:
        request, tool = self._position.approval_request(number), self._request.name
        until = await approvals.ask(self._run, self._start, request, self._begin, tool, arguments, warning)
        return payloads.ToolCallResult(ask_until=until, ask_number=number)

    async def _chain(self, spec: ToolSpec) -> ToolCall | payloads.ToolCallResult:
        frame = self._position.called_chain
        if end := await self._run.get(frame.end, StepEnd):
            self._began = (await self._run.need(frame.begin, StepBegin)).time
            if end.output:
                return await self._record(await self._run.text(end.output))
            failure = end.failure or Failure(type=FailureKind.CANCELLED, message="The chain was stopped.")
            # The step that failed has taught what there is to teach.
            return await self._failed(failure.model_copy(update={"teaches": False}), "Try another way.")
        if faults := await pool.off_loop(lambda: json_schema.misfits(spec.parameters, self._request.arguments)):
            raise BadArguments("; ".join(faults) + ".")
        if frame.chain_depth >= limits.DEPTH:
            failure = Failure(type=FailureKind.TOO_DEEP, message=f"Chains nest at most {limits.DEPTH} deep.")
            return await self._failed(failure, "Do the work yourself.")
        return payloads.ToolCallResult(chain=True)

    async def _context(self, tool: AnyTool, identity: CallIdentity, repeatable: bool) -> ToolContext | None:
        if not tool.context_parameters:
            return None
        inputs = json.loads(await self._run.text(await families.trusted_inputs(self._run, self._position)))
        key = families.own_key(self._start, self._author, self._position, identity)
        if repeatable and self._start.derived_from:
            key = await self._family.idempotency_key(self._position.frame, identity, key)
        named = self._start.shares_text(self._begin.scope)
        return ToolContext(self._begin.scope, inputs, self._run.execution, key, self._runtime.deps, named)

    async def _missing(self, spec: ToolSpec) -> ToolCall:
        message = f"This worker has no tool {spec.name!r}."
        if activity.info().attempt < TRIES_FOR_ANOTHER_WORKER:
            raise ApplicationError(message, type=FailureKind.TOOL_MISSING)
        return await self._not_made(
            spec, Failure(type=FailureKind.TOOL_MISSING, message=message, teaches=False), "Try another way."
        )

    async def _not_made(self, spec: ToolSpec, failure: Failure, advice: str) -> ToolCall:
        """This worker cannot make the call. One with other tools may have begun it all the same."""
        found = await attempts.wait_for_result_or_slot(
            self._run, self._position, ToolCall, self._runtime.owner, repeatable=spec.idempotent
        )
        if isinstance(found, ToolCall):
            return found
        if found.interrupted and not spec.idempotent:
            return await self._unknown(await self._identity(None), spec, _INTERRUPTED)
        return await self._failed(failure, advice)

    async def _identity(self, validated: dict[str, Any] | None) -> CallIdentity:
        name, tool = self._request.name, self._runtime.tools.get(self._request.name)
        return await families.identify(self._run, self._position, name, self._request.arguments, tool, validated)

    async def _unknown(self, call: CallIdentity, spec: ToolSpec, failure: Failure, advice: str = _UNKNOWN) -> ToolCall:
        await self._family.record_unknown(call, spec)
        return await self._failed(failure, advice)

    async def _failed(self, failure: Failure, advice: str = "") -> ToolCall:
        failure, lesson = self._runtime.scrubbed(failure), None
        if failure.teaches and not self._is_step:
            fault = fault_of(
                self._start.model_copy(update={"scope": self._begin.scope}),
                failure,
                self._request.name,
                await self._arguments(),
            )
            named = self._start.shares_text(self._begin.scope)
            lesson = await self._runtime.remembered(self._start, lambda memory: memory.cure_for(fault.cluster, named))
        # A cure that the task came with has not helped, and told again it keeps a model from finding its own.
        if lesson and any(given.cluster == lesson.cluster and given.cured for given in self._begin.lessons):
            lesson = None
        cure = prompts.render("cure", lesson=lesson) if lesson else ""
        between = f"\n\n{cure}\n\n" if cure else "\n"
        output = f"Error ({failure.type}): {failure.message}{between}{advice}".rstrip()
        return await self._record(output, failure=failure, lesson=lesson, cure=cure)

    async def _record(self, output: str, **more: Any) -> ToolCall:
        entry = ToolCall(
            time=self._began,
            ended=time.time(),
            call_id=self._request.id,
            name=self._request.name,
            arguments=await self._arguments(),
            output=await self._run.keep(output),
            **more,
        )
        return await self._run.put(self._position, entry)

    async def _arguments(self) -> Text:
        return await self._run.keep_value(self._request.arguments)


async def _validate(run: RunJournal, tool: AnyTool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Validate a call's arguments off the event loop, since validators are the user's code. Raises BadArguments."""
    try:
        async with asyncio.timeout(max(tool.spec.timeout, _VALIDATION_TIMEOUT)):
            return await pool.off_loop(lambda: tool.check(arguments), run.execution)
    except BadArguments:
        raise
    except TimeoutError:
        raise BadArguments("Their validation did not end in time.") from None
    except Exception as error:
        raise BadArguments(f"{type(error).__name__}: {error}") from None
