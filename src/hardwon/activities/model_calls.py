"""One turn's model call: made once, or put off while the provider is in trouble."""

from __future__ import annotations

import asyncio
import random
import time
from typing import Any

from hardwon import limits
from hardwon.activities import steps
from hardwon.activities.runtime import Runtime
from hardwon.activities.streaming import DeltaWriter
from hardwon.agent.response import ParsedResponse, Reply, parse_response, typed
from hardwon.core import payloads
from hardwon.core.failures import FailureKind
from hardwon.core.position import Position
from hardwon.core.records import Failure, ModelCall, ModelSpec, StepBegin, Unchecked, Usage
from hardwon.errors import UsageError
from hardwon.isolation import pool
from hardwon.journal import attempts
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import read_conversation
from hardwon.learning.copy_guard import copied
from hardwon.llm import prices
from hardwon.llm.endpoint import Endpoint
from hardwon.llm.errors import ModelError, Transient
from hardwon.llm.request import RequestBuilder
from hardwon.schemas import json_schema
from hardwon.util.text import shorten

REPEATS_BEFORE_NOTICE = 3

_CHECK_GRACE = 2.0
"""Seconds that the check of a paid answer may go on after its call is cancelled."""
_NOTICE = (
    "You have repeated the same call {repeats} times with the same result. Make it again only if you are waiting for "
    "that result to change. Otherwise do something different, or give your answer."
)


async def call(runtime: Runtime, run: RunJournal, at: payloads.CallModel) -> payloads.Turn:
    turn = await _made(runtime, run, at)
    # Nothing is left for the workflow to decide, so this saves it an activity for each agent.
    if turn.answered and not (await run.need(at.frame.begin, StepBegin)).step.check:
        turn.closed = await steps.end(run, payloads.EndStep(at.run, at.frame, at.turn))
    return turn


async def _made(runtime: Runtime, run: RunJournal, at: payloads.CallModel) -> payloads.Turn:
    position = at.frame.model_call(at.turn)
    while True:
        found = await attempts.wait_for_result_or_slot(run, position, ModelCall, runtime.owner, repeatable=True)
        if isinstance(found, ModelCall):
            return await _turn(run, at, found)
        if found.number and (paid := await run.get(position.unchecked, Unchecked)):
            return await _check(runtime, run, at, paid)
        if turn := await _ModelCall(runtime, run, at, position).attempt(found):
            return turn


async def _check(runtime: Runtime, run: RunJournal, at: payloads.CallModel, paid: Unchecked) -> payloads.Turn:
    """Hold an answer that is in the journal to its step's schema, and record the call."""
    schema = (await run.need(at.frame.begin, StepBegin)).step.output_schema
    assert schema is not None and paid.call.answer
    json_schema.require_validators([schema])
    unchecked = ParsedResponse(await run.text(paid.said), answer=await run.text(paid.call.answer))

    async def record() -> ModelCall:
        meaning = await pool.off_loop(lambda: typed(unchecked, schema, at.misses), run.execution)
        entry = paid.call.model_copy(update=await _meaning_fields(runtime, run, meaning))
        return await run.put(at.frame.model_call(at.turn), entry)

    recording = asyncio.create_task(record())
    try:
        entry = await asyncio.shield(recording)
    except asyncio.CancelledError:
        await asyncio.wait([recording], timeout=_CHECK_GRACE)
        raise
    finally:
        recording.cancel()
    return await _turn(run, at, entry)


async def _meaning_fields(runtime: Runtime, run: RunJournal, meaning: ParsedResponse) -> dict[str, Any]:
    is_long = not meaning.answer and len(meaning.said) > limits.HEAD
    return {
        "said": "" if meaning.answer else run.journal.scrub(meaning.said)[: limits.HEAD + 1],
        "long_said": await run.keep(meaning.said) if is_long else None,
        "calls": meaning.calls,
        "answer": None if meaning.answer is None else await run.keep(meaning.answer),
        "failure": meaning.failure and runtime.scrubbed(meaning.failure),
        "feedback": meaning.feedback,
    }


class _ModelCall:
    def __init__(self, runtime: Runtime, run: RunJournal, at: payloads.CallModel, position: Position) -> None:
        self._runtime = runtime
        self._run = run
        self._at = at
        self._position = position
        self._began = time.time()

    async def attempt(self, opening: attempts.NextAttempt) -> payloads.Turn | None:
        """Return None if another worker took the opening."""
        at, start = self._at, await self._run.start()
        conversation = await read_conversation(self._run, at.frame, at.turn)
        step = conversation.begin.step
        json_schema.require_validators([step.output_schema])  # the run may have begun on another worker
        preferred = start.models[step.model or ""]
        model, endpoint, obstacle = self._choose(preferred)
        question = RequestBuilder(
            conversation,
            step,
            {name: start.tools[name] for name in step.tools},
            model,
            # With no tools there is nothing to say but the JSON, which the server can then enforce.
            "native" if step.output_schema and not step.tools else start.protocol or model.protocol,
            _NOTICE.format(repeats=at.repeats) if at.repeats >= REPEATS_BEFORE_NOTICE else "",
        )
        if endpoint is None:
            assert obstacle
            return await self._schedule_retry(question, obstacle)
        with endpoint.breaker.call():
            if model.requests_per_second:
                await self._runtime.pacer.wait(f"{endpoint.where} {model.name}", model.requests_per_second)
                self._began = time.time()
            if not await attempts.begin(self._run, self._position, opening, self._runtime.owner, model.timeout):
                return None
            final = conversation.begin.final and step.check is None
            teller = DeltaWriter(self._run, self._position.attempt(opening.number), final)
            try:
                reply = await self._ask(question, endpoint, teller)
            except Transient as error:
                await attempts.fail(self._run, self._position, opening, self._failure(error))
                can_fall_back = model is preferred and model.fallback and endpoint.breaker.is_open
                return await self._schedule_retry(question, error, soon=bool(can_fall_back))
            except ModelError as error:
                return await self._record(question, failure=self._failure(error))
        meaning = self._meaning(question, reply)
        await teller.finish(meaning.answer)
        fields = await self._fields(question, reply, meaning)
        if step.output_schema is None or meaning.answer is None:
            return await self._record(question, **fields)
        paid = Unchecked(call=self._entry(question, **fields), said=await self._run.keep(meaning.said))
        return await _check(self._runtime, self._run, at, await self._run.put(self._position.unchecked, paid))

    async def _ask(self, question: RequestBuilder, endpoint: Endpoint, teller: DeltaWriter) -> Reply:
        def answer_so_far() -> str:
            if not (text := question.written.text()):
                return ""
            reply = Reply(text, [], None, None, Usage())
            return parse_response(reply, question.view.protocol, question.tools, 0, 0).answer or ""

        if question.step.output_schema is not None:
            return await question.ask(endpoint)
        telling = asyncio.create_task(teller.keep_writing(answer_so_far))
        try:
            return await question.ask(endpoint)
        finally:
            telling.cancel()

    def _choose(self, preferred: ModelSpec) -> tuple[ModelSpec, Endpoint | None, Transient | None]:
        """Return the model to call with its endpoint, or else what stands in the way."""
        obstacles = []
        # A provider that hangs would use up a run's time long before it had failed often enough to open its breaker.
        order = -1 if self._at.waited > preferred.retry_for / 3 else 1
        for model in filter(None, (preferred, preferred.fallback)[::order]):
            try:
                endpoint = self._runtime.endpoints.get(model)
            except UsageError as error:
                obstacles.append(Transient(FailureKind.MODEL_NOT_CONFIGURED, str(error)))
                continue
            if (blocked := endpoint.breaker.blocked_for()) is None:
                return model, endpoint, None
            obstacles.append(Transient(FailureKind.PROVIDER_DOWN, endpoint.breaker.reason, blocked))
        return preferred, None, min(obstacles, key=lambda obstacle: obstacle.retry_after or 0)

    async def _schedule_retry(self, question: RequestBuilder, error: Transient, *, soon: bool = False) -> payloads.Turn:
        spent = time.time() - self._began
        waited, limit = self._at.waited + spent, question.model.retry_for
        # The ceiling grows with the outage: a short one ends promptly, and a long one costs few calls.
        backoff = min(0.5 * 2 ** min(self._at.tries, 16), max(8.0, waited / 8)) * random.uniform(0.5, 1)
        delay = 0 if soon else max(backoff, (error.retry_after or 0) + random.uniform(0.05, 0.25))
        failure = self._failure(error)
        if waited + delay > limit:
            asked = f" It asks for a pause of {error.retry_after:.0f} s." if delay > max(backoff, 1) else ""
            message = f"{failure.message}{asked} (A call is retried for up to {limit:g} s. Resume the run later.)"
            return await self._record(question, failure=failure.model_copy(update={"message": message}))
        reason = shorten(f"model {question.model.alias}: {failure.message}", 300)
        return payloads.Turn(wait=reason, delay=delay, spent=spent)

    def _meaning(self, question: RequestBuilder, reply: Reply) -> ParsedResponse:
        meaning = parse_response(reply, question.view.protocol, question.tools, self._at.turn, self._at.misses)
        if failure := copied(meaning.calls, question.conversation):
            return ParsedResponse(failure=failure, feedback="")
        return meaning

    async def _fields(self, question: RequestBuilder, reply: Reply, meaning: ParsedResponse) -> dict[str, Any]:
        reported = reply.usage.total_tokens > 0
        cost = prices.cost(question.model, reply.usage, reply.cached_tokens) if reported else None
        return {
            "content": await self._run.keep(reply.content),
            "response_model": reply.model,
            "finish_reason": reply.finish_reason,
            "usage": reply.usage.model_copy(update={"cost": cost}),
            **await _meaning_fields(self._runtime, self._run, meaning),
        }

    async def _record(self, question: RequestBuilder, **outcome: Any) -> payloads.Turn:
        entry = await self._run.put(self._position, self._entry(question, **outcome))
        return await _turn(self._run, self._at, entry)

    def _entry(self, question: RequestBuilder, **outcome: Any) -> ModelCall:
        return ModelCall(
            time=self._began,
            ended=time.time(),
            model=question.model.name,
            view=question.view,
            request_bytes=question.request_bytes,
            **outcome,
        )

    def _failure(self, error: ModelError) -> Failure:
        return self._runtime.scrubbed(Failure.of(error, teaches=error.teaches).model_copy(update={"type": error.type}))


async def _turn(run: RunJournal, at: payloads.CallModel, entry: ModelCall) -> payloads.Turn:
    turn = payloads.Turn(len(entry.calls), not entry.calls and entry.feedback is None, entry.answer is not None)
    if entry.reused_from:
        return turn
    usage, turn.void = entry.usage, entry.failure is not None and entry.failure.type == FailureKind.COPIED_FROM_LESSON
    turn.input_tokens, turn.output_tokens = usage.input_tokens, usage.output_tokens
    if usage.cost is None and not usage.total_tokens:
        # A server that reports no usage must not be a way round the budget.
        usage = Usage(input_tokens=entry.request_bytes // 3, output_tokens=entry.content.size // 3)
        step = (await run.need(at.frame.begin, StepBegin)).step
        usage = usage.model_copy(update={"cost": prices.cost((await run.start()).models[step.model or ""], usage)})
    turn.charged, turn.cost = usage.total_tokens, usage.cost or 0
    return turn
