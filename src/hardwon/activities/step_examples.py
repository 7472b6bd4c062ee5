"""Recalls the verified examples for an agent step that is beginning."""

from __future__ import annotations

from collections.abc import Sequence

from hardwon import limits
from hardwon.activities.runtime import Runtime
from hardwon.activities.step_context import StepContext
from hardwon.agent.response import ParsedResponse, typed
from hardwon.core.records import Example, StepBegin
from hardwon.isolation import pool
from hardwon.learning import examples
from hardwon.schemas.json_schema import Schema


async def recall(runtime: Runtime, context: StepContext, task: str, previous: Sequence[StepBegin]) -> list[Example]:
    """Return the examples for a step's task. A typed step gets only those whose answers fit its schema.

    In a thread, `previous` are the steps of the message before. A message that resembles no example keeps the examples
    that this step had there, so that the start of the conversation stays the same for the provider's cache.
    """
    start, step, scope = context.start, context.step, context.scope
    subject = examples.subject(
        step, context.frame, context.run.journal.scrub(task[: limits.HEAD]), context.topic or start.request.head
    )
    names = [step.name, None] if context.final else [step.name]
    targets = [examples.target(chain, name) for chain in (context.chain.name, None) for name in names]
    found = await runtime.ask_memory(
        start, lambda memory: memory.examples(subject, scope, step.tools, targets, named=start.shares_text(scope))
    )
    had = [example for begin in previous if begin.step.name == step.name for example in begin.examples]
    if not found and (had := [example for example in had if example.needs <= set(step.tools)]):
        found = await runtime.ask_memory(start, lambda memory: memory.still_stored(had, scope))
    if not found or (schema := step.output_schema) is None:
        return found or []
    return await pool.run_in_thread(lambda: _fitting(found, schema), start.execution)


def _fitting(found: list[Example], schema: Schema) -> list[Example]:
    """Return the examples whose answers fit a schema, with each answer as plain JSON."""
    # Without the comment that names it, a Pydantic model's own validators are not run. They may call a service.
    plain = {keyword: value for keyword, value in schema.items() if keyword != "$comment"}
    answers = (typed(ParsedResponse(answer=example.answer), plain, 0).answer for example in found)
    return [e.model_copy(update={"answer": answer}) for e, answer in zip(found, answers, strict=True) if answer]
