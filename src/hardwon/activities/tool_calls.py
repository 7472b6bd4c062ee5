"""One tool call. Whatever goes wrong with it becomes an observation that says what to do next."""

from __future__ import annotations

import json
import re
import time
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from pydantic_core import to_jsonable_python
from temporalio import activity
from temporalio.exceptions import ApplicationError

from hardwon import prompts
from hardwon.activities import approvals, keys
from hardwon.activities.paging import read_page
from hardwon.activities.runs import TRIES_FOR_ANOTHER_WORKER
from hardwon.activities.runtime import Runtime
from hardwon.core import ids, isolation, limits, schemas, state
from hardwon.core.conversation import PAGER
from hardwon.core.errors import suggest
from hardwon.core.records import (
    CANCELLED,
    Ask,
    CallRequest,
    Decision,
    Failure,
    ModelCall,
    RunStart,
    StepBegin,
    StepEnd,
    Text,
    ToolCall,
    ToolSpec,
    UnknownOutcome,
)
from hardwon.journal import attempts
from hardwon.journal.journal import RunJournal
from hardwon.journal.reading import step_call
from hardwon.learning.experience import fault_of
from hardwon.learning.lessons import is_cure
from hardwon.tools import calling
from hardwon.tools.definition import AnyTool, BadArguments, ToolContext

MOST_ERRORS = 3
MOST_ATTEMPTS = 10
"""Crashes count here too, so a tool that kills its worker does not kill one after another for ever."""

_UNKNOWN = "Its outcome is unknown: it may have taken effect. Do not repeat it. Check another way, or tell the user."

_INTERRUPTED = Failure(type="OutcomeUnknown", message="The worker stopped during this call.", teaches=False)


async def call(runtime: Runtime, run: RunJournal, position: str) -> state.Called:
    frame, turn, index = ids.split_call(position) or ("", 0, 0)
    begin = await run.need(ids.begin(frame), StepBegin)
    if begin.step.shape == "tool":
        request, author = await step_call(run, begin), begin.reused_from
    else:
        reply = await run.need(ids.model_call(frame, turn), ModelCall)
        request, author = reply.calls[index or 0], reply.reused_from
    start = await run.start()
    key = keys.of_call(start, author, position, request.name, request.arguments)
    entry = await _ToolCall(runtime, run, start, begin, position, request, key).result()
    if isinstance(entry, state.Called):
        return entry
    result = entry.failure.message if entry.failure else entry.output.blob or entry.output.head
    return state.Called(int(ids.digest(entry.name, entry.arguments.blob or entry.arguments.head, result)[:11], 16))


@dataclass
class _ToolCall:
    _runtime: Runtime
    _run: RunJournal
    _start: RunStart
    _begin: StepBegin
    _position: str
    _request: CallRequest
    _key: str
    _began: float = field(default_factory=time.time)

    @property
    def _is_step(self) -> bool:
        return self._begin.step.shape == "tool"

    async def result(self) -> ToolCall | state.Called:
        """Return the call's entry, or what the workflow must see to first."""
        if entry := await self._run.get(self._position, ToolCall):
            return entry
        name, offered = self._request.name, self._begin.step.tools
        if name not in offered and name != PAGER.name and not self._is_step:
            hint = f"The tools are: {', '.join(offered)}." if offered else "There are no tools. Give your answer."
            nearest = suggest(name, offered)
            message = f"Unknown tool {name!r}. {nearest + ' ' if nearest.endswith('?') else ''}{hint}"
            return await self._failed(Failure(type="UnknownTool", message=message))
        spec = self._start.tools.get(name, PAGER)
        try:
            if self._request.problem:
                raise BadArguments(self._request.problem)
            if spec is PAGER:
                frame, turn, _ = ids.split_call(self._position) or ("", 0, 0)
                text, page = await read_page(self._run, frame, turn, self._request.arguments)
                return await self._record(text, page=page)
            if spec.chain:
                return await self._chain(spec)
            if (tool := self._runtime.tools.get(name)) is None:
                return await self._missing(spec)
            arguments = tool.check(self._request.arguments)
        except BadArguments as error:
            failure = Failure(type="BadArguments", message=f"Bad arguments for {name}. {error}")
            return await self._not_made(spec, failure, prompts.usage(spec))
        while (found := await self._attempt(tool, spec, arguments)) is None:
            pass
        return found

    async def _attempt(
        self, tool: AnyTool, spec: ToolSpec, arguments: dict[str, Any]
    ) -> ToolCall | state.Called | None:
        """Return None if another worker took the opening."""
        run, owner = self._run, self._runtime.owner
        repeatable = spec.idempotent and tool.spec.idempotent
        opening = await attempts.settle(run, self._position, ToolCall, owner, repeatable=repeatable)
        if isinstance(opening, ToolCall):
            return opening
        marker, cut_short = await self._marker(arguments), opening.interrupted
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
            return await self._unknown(marker, _INTERRUPTED)
        keywords = arguments | dict.fromkeys(tool.context_parameters, await self._context(tool))
        doubtful = not repeatable and (inherited or await run.get(marker, UnknownOutcome) is not None)
        if (opening.number == 0 or inherited) and (
            obstacle := await self._obstacle(tool, arguments, keywords, doubtful)
        ):
            return obstacle

        self._began = time.time()
        if not await attempts.begin(run, self._position, opening, owner, spec.timeout):
            return None
        with self._runtime.around_tool(run.execution, self._position):
            outcome = await calling.call(tool, keywords, spec.timeout)
        if outcome.failure is None:
            structured = self._is_step and outcome.value is not None
            return await self._record(outcome.value or "" if structured else outcome.output, structured=structured)
        if outcome.unknown and not repeatable:
            return await self._unknown(marker, outcome.failure)
        if outcome.ran and not repeatable:
            return await self._unknown(marker, outcome.failure, "Do not repeat this call.")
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

    async def _obstacle(
        self, tool: AnyTool, arguments: dict[str, Any], keywords: dict[str, Any], doubtful: bool
    ) -> ToolCall | state.Called | None:
        """Return what keeps the call from being made: a refusal, or a request for approval."""
        run, position = self._run, self._position
        forked = tool.name in self._start.guarded
        guarded = self._start.tools[tool.name].approval or tool.spec.approval
        if not (guarded or forked or self._is_step):
            message = "This call was not made, because the identical call was made before and gave no result."
            return (
                await self._failed(Failure(type="RepeatRefused", message=message, teaches=False), _UNKNOWN)
                if doubtful
                else None
            )
        if decision := await run.get(ids.decision(position), Decision):
            advice = "The call was not made. Do not repeat it. Go on without it, or tell the user."
            return await self._failed(decision.failure, advice) if decision.failure else None
        asks = (
            doubtful or forked or (self._is_step and self._begin.step.approval) or await run.get(ids.ask(position), Ask)
        )
        if not (asks or (guarded and await calling.needs_approval(tool, keywords))):
            return None
        warning = approvals.UNKNOWN if doubtful else approvals.FORKED if forked else ""
        until = await approvals.ask(run, self._start, position, self._begin, tool.name, arguments, warning)
        return state.Called(ask_until=until)

    async def _chain(self, spec: ToolSpec) -> ToolCall | state.Called:
        frame = ids.called_chain(self._position)
        if end := await self._run.get(ids.end(frame), StepEnd):
            self._began = (await self._run.need(ids.begin(frame), StepBegin)).time
            if end.output:
                return await self._record(await self._run.text(end.output))
            failure = end.failure or Failure(type=CANCELLED, message="The chain was stopped.")
            # The step that failed has taught what there is to teach.
            return await self._failed(failure.model_copy(update={"teaches": False}), "Try another way.")
        if faults := await isolation.off_loop(lambda: schemas.misfits(spec.parameters, self._request.arguments)):
            raise BadArguments("; ".join(faults) + ".")
        if ids.depth(frame) >= limits.DEPTH:
            failure = Failure(type="TooDeep", message=f"Chains nest at most {limits.DEPTH} deep.")
            return await self._failed(failure, "Do the work yourself.")
        return state.Called(chain=True)

    async def _context(self, tool: AnyTool) -> ToolContext | None:
        if not tool.context_parameters:
            return None
        inputs = json.loads(await self._run.text(await self._inputs()))
        return ToolContext(self._begin.scope, inputs, self._run.execution, self._key, self._runtime.deps)

    async def _inputs(self) -> Text:
        """Return those of the nearest chain that a step started. The inputs of a called chain are a model's choice."""
        frame = ids.owner(self._position) or ""
        trusted = frame.partition(".t")[0]
        for above in ids.ancestors(trusted):
            if inputs := (await self._run.need(ids.begin(above), StepBegin)).inputs:
                return inputs
        return self._start.inputs

    async def _missing(self, spec: ToolSpec) -> ToolCall:
        message = f"This worker has no tool {spec.name!r}."
        if activity.info().attempt < TRIES_FOR_ANOTHER_WORKER:
            raise ApplicationError(message, type="ToolMissing")
        return await self._not_made(
            spec, Failure(type="ToolMissing", message=message, teaches=False), "Try another way."
        )

    async def _not_made(self, spec: ToolSpec, failure: Failure, advice: str) -> ToolCall:
        """This worker cannot make the call. One with other tools may have begun it all the same."""
        found = await attempts.settle(
            self._run, self._position, ToolCall, self._runtime.owner, repeatable=spec.idempotent
        )
        if isinstance(found, ToolCall):
            return found
        if found.interrupted and not spec.idempotent:
            return await self._unknown(await self._marker(self._request.arguments), _INTERRUPTED)
        return await self._failed(failure, advice)

    async def _marker(self, arguments: dict[str, Any]) -> str:
        """Name what makes two calls identical. For a tool that reads its context, that is part of it."""
        values = json.dumps(to_jsonable_python(arguments, fallback=repr), sort_keys=True)
        tool, context = self._runtime.tools.get(self._request.name), None
        if tool and tool.context_parameters:
            inputs = await self._inputs()
            context = (self._begin.scope, inputs.blob or inputs.head)
        return ids.unknown_outcome(ids.digest(self._request.name, values, context))

    async def _unknown(self, marker: str, failure: Failure, advice: str = _UNKNOWN) -> ToolCall:
        await self._run.claim(marker, UnknownOutcome(position=self._position))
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
            lesson = await self._runtime.remembered(self._start, lambda memory: memory.cure_for(fault.cluster))
        # A cure that the task came with has not helped, and told again it keeps a model from finding its own.
        if lesson and any(given.cluster == lesson.cluster and is_cure(given) for given in self._begin.lessons):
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
