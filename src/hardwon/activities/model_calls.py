"""Makes one turn's model call and records it, or schedules a retry while the provider is in trouble."""

from __future__ import annotations

import asyncio
import random
import time
from dataclasses import replace
from typing import Any

from hardwon import limits
from hardwon.activities import deploys, spending, steps
from hardwon.activities.runtime import Runtime
from hardwon.activities.streaming import DeltaWriter
from hardwon.agent import prompts
from hardwon.agent.response import ParsedResponse, Reply, parse_response, typed
from hardwon.core import payloads
from hardwon.core.failures import FailureKind
from hardwon.core.position import Position
from hardwon.core.records import Failure, ModelCall, ModelSpec, StepBegin, ToolSpec, Unchecked, Usage
from hardwon.errors import UsageError
from hardwon.isolation import pool
from hardwon.journal import attempts
from hardwon.journal.conversations import read_conversation
from hardwon.journal.journal import RunJournal
from hardwon.llm import prices
from hardwon.llm.endpoint import Endpoint
from hardwon.llm.errors import ModelError, Transient
from hardwon.llm.request import RequestBuilder
from hardwon.llm.summary import Summariser
from hardwon.schemas import json_schema
from hardwon.util.text import shorten

REPEATS_BEFORE_NOTICE = 3

_CHECK_GRACE = 2.0
"""How many seconds the check of an answer against its schema may go on after the call is cancelled."""
_REPEAT_NOTICE = (
    "You have repeated the same call {repeats} times with the same result. Make it again only if you are waiting for "
    "that result to change. Otherwise do something different, or give your answer."
)


async def call(runtime: Runtime, run: RunJournal, at: payloads.CallModel) -> payloads.Turn:
    """Make a turn's model call, and end the step if the reply is an answer that needs no check."""
    turn = await _call_once(runtime, run, at)
    # The workflow has nothing left to decide, so ending the step here saves one activity for each agent.
    if turn.answered and not (await run.need(at.frame.begin, StepBegin)).step.check:
        turn.closed = await steps.end(run, payloads.EndStep(at.run, at.frame, at.turn))
    return turn


async def _call_once(runtime: Runtime, run: RunJournal, at: payloads.CallModel) -> payloads.Turn:
    """Return the result that the journal has for this turn, and call the model only if it has none."""
    position = at.frame.model_call(at.turn)
    while True:
        found = await attempts.wait_for_result_or_slot(run, position, ModelCall, runtime.owner, repeatable=True)
        if isinstance(found, ModelCall):
            return await _turn_result(run, at, found)
        if found.number and (unchecked_call := await run.get(position.unchecked, Unchecked)):
            return await _check_answer(runtime, run, at, unchecked_call)
        if turn := await _ModelCall(runtime, run, at, position).attempt(found):
            return turn


async def _check_answer(
    runtime: Runtime, run: RunJournal, at: payloads.CallModel, unchecked_call: Unchecked
) -> payloads.Turn:
    """Check a journaled answer against its step's output schema, and record the call."""
    schema = (await run.need(at.frame.begin, StepBegin)).step.output_schema
    assert schema is not None and unchecked_call.call.answer
    json_schema.require_validators([schema])
    unchecked = ParsedResponse(await run.text(unchecked_call.said), answer=await run.text(unchecked_call.call.answer))

    async def record() -> ModelCall:
        parsed = await pool.run_in_thread(lambda: typed(unchecked, schema, at.misses), run.execution)
        entry = unchecked_call.call.model_copy(update=await _parsed_fields(runtime, run, parsed))
        return await run.put(at.frame.model_call(at.turn), entry)

    recording = asyncio.create_task(record())
    try:
        entry = await asyncio.shield(recording)
    except asyncio.CancelledError:
        await asyncio.wait([recording], timeout=_CHECK_GRACE)
        raise
    finally:
        recording.cancel()
    return await _turn_result(run, at, entry)


async def _parsed_fields(runtime: Runtime, run: RunJournal, parsed: ParsedResponse) -> dict[str, Any]:
    """Return the fields of a `ModelCall` that say what the reply was parsed as."""
    is_long = not parsed.answer and len(parsed.said) > limits.HEAD
    return {
        "said": "" if parsed.answer else run.journal.scrub(parsed.said)[: limits.HEAD + 1],
        "long_said": await run.keep(parsed.said) if is_long else None,
        "calls": parsed.calls,
        "answer": None if parsed.answer is None else await run.keep(parsed.answer),
        "failure": parsed.failure and runtime.scrubbed(parsed.failure),
        "feedback": parsed.feedback,
    }


class _ModelCall:
    """One attempt at a turn's model call."""

    def __init__(self, runtime: Runtime, run: RunJournal, at: payloads.CallModel, position: Position) -> None:
        self._runtime = runtime
        self._run = run
        self._at = at
        self._position = position
        self._changed_tools: dict[str, ToolSpec] = {}
        self._began = time.time()

    async def attempt(self, next_attempt: attempts.NextAttempt) -> payloads.Turn | None:
        """Call the model. Return None if another worker claimed this attempt first."""
        at, start = self._at, await self._run.start(self._position)
        conversation = await read_conversation(self._run, at.frame, at.turn)
        step = conversation.begin.step
        json_schema.require_validators([step.output_schema])  # the run may have begun on another worker
        preferred = start.models[step.model or ""]
        model, endpoint, error = self._choose(preferred)

        tools = {name: start.tools[name] for name in step.tools}
        self._changed_tools = await deploys.changed_tools(self._runtime, tools)
        begin = prompts.with_changed_tools(conversation.begin, tools, self._changed_tools)
        conversation = replace(conversation, begin=begin)

        async def wait_for_rate_limit() -> None:
            if endpoint and model.requests_per_second:
                await self._runtime.pacer.wait(f"{endpoint.where} {model.name}", model.requests_per_second, begin.scope)

        summariser = Summariser(self._run, self._position, model, wait_for_rate_limit)
        if next_attempt.number:
            conversation = await summariser.recover(conversation)
        request = RequestBuilder(
            conversation,
            step,
            tools | self._changed_tools,
            model,
            # A typed step with no tools writes only JSON, and in the native protocol the server can enforce that.
            "native" if step.output_schema and not step.tools else start.protocol or model.protocol,
            _REPEAT_NOTICE.format(repeats=at.repeats) if at.repeats >= REPEATS_BEFORE_NOTICE else "",
            summariser,
        )
        if endpoint is None:
            assert error
            return await self._schedule_retry(request, error)
        with endpoint.breaker.call():
            if model.requests_per_second:
                await wait_for_rate_limit()
                self._began = time.time()
            owner, view = self._runtime.owner, request.view
            if not await attempts.begin(self._run, self._position, next_attempt, owner, model.timeout, view=view):
                return None
            final = conversation.begin.final and step.check is None
            deltas = DeltaWriter(self._run, self._position.attempt(next_attempt.number), final)
            try:
                reply = await self._ask(request, endpoint, deltas)
            except Transient as error:
                await attempts.fail(self._run, self._position, next_attempt, self._failure(error))
                can_fall_back = model is preferred and model.fallback and endpoint.breaker.is_open
                return await self._schedule_retry(request, error, soon=bool(can_fall_back))
            except ModelError as error:
                return await self._record(request, failure=self._failure(error))
        parsed = parse_response(reply, request.view.protocol, request.tools, at.turn, at.misses)
        await deltas.finish(parsed.answer)
        fields = await self._reply_fields(request, reply, parsed)
        if step.output_schema is None or parsed.answer is None:
            return await self._record(request, **fields)
        unchecked_call = Unchecked(call=self._entry(request, **fields), said=await self._run.keep(parsed.said))
        return await _check_answer(
            self._runtime, self._run, at, await self._run.put(self._position.unchecked, unchecked_call)
        )

    async def _ask(self, request: RequestBuilder, endpoint: Endpoint, deltas: DeltaWriter) -> Reply:
        """Get the reply, and stream its answer unless that has to fit a schema first."""

        def answer_so_far() -> str:
            if not (text := request.draft.text()):
                return ""
            reply = Reply(text, [], None, None, Usage())
            return parse_response(reply, request.view.protocol, request.tools, 0, 0).answer or ""

        if request.step.output_schema is not None:
            return await request.send(endpoint)
        streaming = asyncio.create_task(deltas.keep_writing(answer_so_far))
        try:
            return await request.send(endpoint)
        finally:
            streaming.cancel()

    def _choose(self, preferred: ModelSpec) -> tuple[ModelSpec, Endpoint | None, Transient | None]:
        """Return the model to call and its endpoint. If no model can be called now, return the reason too."""
        errors = []
        candidates = [preferred, preferred.fallback] if preferred.fallback else [preferred]
        # After a third of `retry_for`, try the fallback first. A provider that hangs would otherwise use up all that
        # time before it had failed often enough to open its breaker.
        if self._at.waited > preferred.retry_for / 3:
            candidates.reverse()
        for model in candidates:
            try:
                endpoint = self._runtime.endpoints.get(model)
            except UsageError as error:
                errors.append(Transient(FailureKind.MODEL_NOT_CONFIGURED, str(error)))
                continue
            if (blocked := endpoint.breaker.blocked_for()) is None:
                return model, endpoint, None
            errors.append(Transient(FailureKind.PROVIDER_DOWN, endpoint.breaker.reason, blocked))
        return preferred, None, min(errors, key=lambda found: found.retry_after or 0)

    async def _schedule_retry(self, request: RequestBuilder, error: Transient, *, soon: bool = False) -> payloads.Turn:
        """Tell the workflow how long to wait before the next attempt, or record a failure if `retry_for` is used up."""
        spent = time.time() - self._began
        waited, limit = self._at.waited + spent, request.model.retry_for
        # The longest delay grows with the outage, so a short outage ends promptly and a long one costs few calls.
        backoff = min(0.5 * 2 ** min(self._at.tries, 16), max(8.0, waited / 8)) * random.uniform(0.5, 1)
        delay = 0 if soon else max(backoff, (error.retry_after or 0) + random.uniform(0.05, 0.25))
        failure = self._failure(error)
        if waited + delay > limit:
            asked = f" It asks for a pause of {error.retry_after:.0f} s." if delay > max(backoff, 1) else ""
            message = f"{failure.message}{asked} (A call is retried for up to {limit:g} s. Resume the run later.)"
            return await self._record(request, failure=failure.model_copy(update={"message": message}))
        reason = shorten(f"model {request.model.alias}: {failure.message}", 300)
        return payloads.Turn(wait=reason, delay=delay, spent=spent)

    async def _reply_fields(self, request: RequestBuilder, reply: Reply, parsed: ParsedResponse) -> dict[str, Any]:
        # The reasoning of a reply that was cut off or empty is incomplete, and providers refuse it.
        is_whole = reply.finish_reason != "length" and (parsed.calls or parsed.said)
        return {
            "content": await self._run.keep(reply.content),
            "message": await self._run.keep_value(reply.message.stored()) if reply.message and is_whole else None,
            "response_model": reply.model,
            "finish_reason": reply.finish_reason,
            "usage": prices.priced(request.model, reply.usage),
            **await _parsed_fields(self._runtime, self._run, parsed),
        }

    async def _record(self, request: RequestBuilder, **outcome: Any) -> payloads.Turn:
        entry = await self._run.put(self._position, self._entry(request, **outcome))
        return await _turn_result(self._run, self._at, entry)

    def _entry(self, request: RequestBuilder, **outcome: Any) -> ModelCall:
        """Return the call's entry, whose totals include the summaries that were written for it."""
        summaries = request.summariser.entries
        if summaries:
            outcome["usage"] = Usage.sum([outcome.get("usage", Usage()), *(summary.usage for summary in summaries)])
        return ModelCall(
            time=self._began,
            ended=time.time(),
            model=request.model.name,
            view=request.view,
            request_bytes=request.request_bytes + sum(summary.request_bytes for summary in summaries),
            summary=request.summariser.newest,
            notes=[self._run.journal.scrub.error(note) for note in request.notes],
            changed_tools=self._changed_tools,
            **outcome,
        )

    def _failure(self, error: ModelError) -> Failure:
        return self._runtime.scrubbed(Failure.of(error, teaches=error.teaches).model_copy(update={"type": error.type}))


async def _turn_result(run: RunJournal, at: payloads.CallModel, entry: ModelCall) -> payloads.Turn:
    """Return what the workflow needs to know of a recorded call, including its charge against the budget."""
    turn = payloads.Turn(len(entry.calls), not entry.calls and entry.feedback is None, entry.answer is not None)
    if entry.calls:
        offered = (await run.need(at.frame.begin, StepBegin)).step.tools
        turn.tools = [call.name if call.name in offered else "" for call in entry.calls]
    if entry.reused_from:
        return turn
    turn.void = entry.failure is not None and entry.failure.type == FailureKind.COPIED_FROM_LESSON
    turn.input_tokens, turn.output_tokens = entry.usage.input_tokens, entry.usage.output_tokens
    usage = await spending.charged_usage(run, at.frame, entry)
    turn.charged, turn.cost = usage.total_tokens, usage.cost or 0
    return turn
