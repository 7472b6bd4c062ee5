"""One tool call. Whatever goes wrong with it becomes an observation that says what to do next."""

from __future__ import annotations

import json
import time
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from temporalio import activity
from temporalio.exceptions import ApplicationError

from hardwon import prompts
from hardwon.activities.paging import read_page
from hardwon.activities.runs import TRIES_FOR_ANOTHER_WORKER
from hardwon.activities.runtime import Runtime
from hardwon.core import ids, state
from hardwon.core.conversation import PAGER
from hardwon.core.errors import suggest
from hardwon.core.records import (
    Failure,
    Lesson,
    ModelCall,
    Page,
    RunStart,
    Text,
    ToolCall,
    ToolSpec,
    UnknownOutcome,
)
from hardwon.journal import attempts
from hardwon.journal.journal import RunJournal
from hardwon.learning.experience import fault_of
from hardwon.tools import calling
from hardwon.tools.definition import AnyTool, BadArguments, ToolContext

MOST_ERRORS = 3
MOST_ATTEMPTS = 10
"""Crashes count here too, so a tool that kills its worker does not kill one after another for ever."""

_UNKNOWN = "Its outcome is unknown: it may have taken effect. Do not repeat it. Check another way, or tell the user."

_INTERRUPTED = Failure(type="OutcomeUnknown", message="The worker stopped during this call.", teaches=False)


async def call(runtime: Runtime, run: RunJournal, at: state.CallTool) -> str:
    """Return a digest of the call and its result, by which the workflow notices an agent that is stuck."""
    reply = await run.need(ids.model_call(at.frame, at.turn), ModelCall)
    entry = await _ToolCall(runtime, run, await run.start(), at, reply).result()
    result = entry.failure.message if entry.failure else entry.output.blob or entry.output.head
    return ids.digest(entry.name, entry.arguments.blob or entry.arguments.head, result)


class _ToolCall:
    def __init__(
        self, runtime: Runtime, run: RunJournal, start: RunStart, at: state.CallTool, reply: ModelCall
    ) -> None:
        self._runtime = runtime
        self._run = run
        self._start = start
        self._at = at
        self._request = reply.calls[at.call]
        self._position = ids.tool_call(at.frame, at.turn, at.call)
        self._key = ids.digest(reply.reused_from or run.execution, self._position)
        self._began = time.time()

    async def result(self) -> ToolCall:
        if entry := await self._run.get(self._position, ToolCall):
            return entry
        name, offered = self._request.name, self._start.chain.steps[self._at.step].tools
        if name not in offered and name != PAGER.name:
            hint = f"The tools are: {', '.join(offered)}." if offered else "There are no tools. Give your answer."
            nearest = suggest(name, offered)
            message = f"Unknown tool {name!r}. {nearest + ' ' if nearest.endswith('?') else ''}{hint}"
            return await self._failed(Failure(type="UnknownTool", message=message))
        spec = self._start.tools.get(name, PAGER)
        try:
            if self._request.problem:
                raise BadArguments(self._request.problem)
            if spec is PAGER:
                return await self._record(*await read_page(self._run, self._at, self._request.arguments))
            if (tool := self._runtime.tools.get(name)) is None:
                return await self._missing(spec)
            arguments = tool.check(self._request.arguments)
        except BadArguments as error:
            failure = Failure(type="BadArguments", message=f"Bad arguments for {name}. {error}")
            return await self._not_made(spec, failure, prompts.usage(spec))
        while (entry := await self._attempt(tool, spec, arguments)) is None:
            pass
        return entry

    async def _attempt(self, tool: AnyTool, spec: ToolSpec, arguments: BaseModel) -> ToolCall | None:
        """Return None if another worker took the opening."""
        run, owner = self._run, self._runtime.owner
        repeatable = spec.idempotent and tool.spec.idempotent
        opening = await attempts.settle(run, self._position, ToolCall, owner, repeatable=repeatable)
        if isinstance(opening, ToolCall):
            return opening
        marker = self._marker(tool.keywords(arguments, None))
        if opening.interrupted and (not repeatable or opening.number >= MOST_ATTEMPTS):
            self._began = opening.interrupted.time
            return await self._unknown(marker, _INTERRUPTED)
        if not repeatable and await run.get(marker, UnknownOutcome):
            message = "This call was not made, because the identical call was made before and gave no result."
            return await self._failed(Failure(type="RepeatRefused", message=message, teaches=False), _UNKNOWN)

        keywords = tool.keywords(arguments, await self._context(tool))
        self._began = time.time()
        if not await attempts.begin(run, self._position, opening, owner, spec.timeout):
            return None
        with self._runtime.around_tool(run.execution, self._position):
            outcome = await calling.call(tool, keywords, spec.timeout)
        if outcome.failure is None:
            return await self._record(outcome.output)
        if outcome.unknown and not repeatable:
            return await self._unknown(marker, outcome.failure)
        if outcome.transient and repeatable and opening.errors + 1 < MOST_ERRORS:
            await attempts.fail(run, self._position, opening, self._runtime.scrubbed(outcome.failure))
            delay = timedelta(seconds=0.5 * 2**opening.errors)
            raise ApplicationError(
                f"Tool {spec.name} failed for now.", type=outcome.failure.type, next_retry_delay=delay
            )
        if outcome.transient or outcome.unknown:
            return await self._failed(outcome.failure, "The tool is in trouble, so try another way.")
        return await self._failed(outcome.failure, f"If the input was wrong, call {spec.name} again with a new input.")

    async def _context(self, tool: AnyTool) -> ToolContext:
        inputs = json.loads(await self._run.text(self._start.inputs)) if tool.wants_context else {}
        return ToolContext(self._start.scope, inputs, self._run.execution, self._key, self._runtime.deps)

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
            return await self._unknown(self._marker(self._request.arguments), _INTERRUPTED)
        return await self._failed(failure, advice)

    def _marker(self, arguments: dict[str, Any]) -> str:
        values = json.dumps(to_jsonable_python(arguments, fallback=repr), sort_keys=True)
        return ids.unknown_outcome(ids.digest(self._request.name, values))

    async def _unknown(self, marker: str, failure: Failure) -> ToolCall:
        await self._run.claim(marker, UnknownOutcome(position=self._position))
        return await self._failed(failure, _UNKNOWN)

    async def _failed(self, failure: Failure, advice: str = "") -> ToolCall:
        failure, lesson = self._runtime.scrubbed(failure), None
        output = f"Error ({failure.type}): {failure.message}\n{advice}".rstrip()
        if failure.teaches:
            fault = fault_of(self._start, failure, self._request.name, await self._arguments())
            if lesson := await self._runtime.remembered(self._start, lambda memory: memory.cure_for(fault.cluster)):
                output += f"\n\n{prompts.render('cure', lesson=lesson)}"
        return await self._record(output, failure=failure, lesson=lesson)

    async def _record(
        self, output: str, page: Page | None = None, failure: Failure | None = None, lesson: Lesson | None = None
    ) -> ToolCall:
        entry = ToolCall(
            time=self._began,
            ended=time.time(),
            call_id=self._request.id,
            name=self._request.name,
            arguments=await self._arguments(),
            output=await self._run.keep(output),
            page=page,
            lesson=lesson,
            failure=failure,
        )
        return await self._run.put(self._position, entry)

    async def _arguments(self) -> Text:
        return await self._run.keep(json.dumps(self._request.arguments, ensure_ascii=False))
