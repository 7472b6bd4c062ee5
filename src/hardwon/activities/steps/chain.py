"""A chain step: it runs the steps of another chain within the same run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hardwon import limits
from hardwon.activities.runtime import Runtime
from hardwon.activities.snapshot import with_defaults
from hardwon.activities.step_context import StepContext
from hardwon.activities.steps.base import StepInput, StepShape
from hardwon.core.chain import Budget, Chain
from hardwon.core.payloads import Allowance, ChainPlan
from hardwon.core.position import Position
from hardwon.core.records import Prior, StepBegin, StepEnd
from hardwon.errors import UsageError
from hardwon.journal.finalize import StepOutcome, chain_outcome
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import StepTree
from hardwon.util.text import shorten

_TOPIC_LENGTH = 2000


class ChainShape(StepShape):
    async def render_input(self, runtime: Runtime, context: StepContext, prior: Prior) -> StepInput:
        inputs = await context.fill(context.step.inputs)
        if context.frame.chain_depth >= limits.DEPTH:
            raise UsageError(f"chains nest at most {limits.DEPTH} deep. End the recursion with `when`.")
        chain = context.start.chains[str(context.step.chain)]
        return await render_chain_input(context, with_defaults(chain, inputs))

    async def plan(self, run: RunJournal, frame: Position, begin: StepBegin) -> ChainPlan:
        chain = (await run.start(frame)).chains[str(begin.step.chain)]
        return plan_chain(chain, chain.budget, begin.time)

    async def outcome(self, run: RunJournal, frame: Position, begin: StepBegin, turn: int) -> StepOutcome:
        chain = (await run.start(frame)).chains[str(begin.step.chain)]
        positions = [frame.step(index).end for index in range(len(chain.steps))]
        ends = [await run.get(position, StepEnd) for position in positions]
        if all(end is None or end.status in ("completed", "skipped") or end.handled for end in ends):
            # No step failed, so every step has run, and a missing end is damage to the journal.
            ends = [await run.need(position, StepEnd) for position in positions]
        return chain_outcome(ends)

    def has_work_to_keep(self, step: StepTree, usable_turns: int, has_children: bool) -> bool:
        return has_children


def plan_chain(chain: Chain, budget: Budget, began: float) -> ChainPlan:
    """Return the plan of a sub-chain, or of the run's own chain. A time budget counts from `began`."""
    deadline = budget.time and began + budget.time
    allowance = Allowance(budget.tokens, budget.cost, deadline) if budget != Budget() else None
    return ChainPlan(chain.needs(), allowance)


async def render_chain_input(context: StepContext, inputs: Mapping[str, Any]) -> StepInput:
    """Render the request, scope and id with which a step starts a chain, in this run or as a detached run."""
    request = await context.run.keep(await context.prompt())
    return StepInput(
        task=request,
        topic=request.head[:_TOPIC_LENGTH],
        inputs=await context.run.keep_value(inputs),
        scope=await _render_name(context, "scope", context.step.scope),
        workflow_id=await _render_name(context, "id", context.step.id),
    )


async def _render_name(context: StepContext, key: str, source: str | None) -> str | None:
    """Render a step's `scope` or `id`. An empty one is refused, or the chain would silently get its parent's scope."""
    name = None if source is None else await context.render(source)
    if name is not None and not (name.strip() and name.isprintable() and len(name) <= limits.NAME):
        raise UsageError(f"its {key} is {shorten(name, 60)!r}. Make it 1 to {limits.NAME} printable characters.")
    return name
