"""Adding a run to its family, and recording the run's side effects in the family's record.

A family is a run with its retries, forks and follow-ups. A run that has no relatives records only its unknown outcomes.
Its other side effects are read from its journal when another run is first derived from it. Runs of release 0.1 have no
lineage, and are recorded in the same way.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from hardwon.core import ids
from hardwon.core.call_identity import CallIdentity
from hardwon.core.failures import FailureKind
from hardwon.core.position import RUN_START, Kind, Position
from hardwon.core.records import (
    Attempt,
    Derivation,
    Lineage,
    ModelCall,
    RunStart,
    StepBegin,
    Text,
    ToolCall,
    ToolSpec,
    UnknownOutcome,
)
from hardwon.journal.counting import is_own_turn
from hardwon.journal.family import Family
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import RunTree, StepTree, read_tree, step_call
from hardwon.tools.definition import AnyTool

Tools = Mapping[str, AnyTool]


async def family_of(run: RunJournal, start: RunStart, tools: Tools) -> Family:
    """Return a run's family. For a run of release 0.1, first record what the run and its relatives have done."""
    if start.lineage:
        return Family(run.journal, start.lineage)

    async def migrate() -> tuple[Family, int]:
        await _record_relatives(run, tools)
        return Family(run.journal, await _lineage(run, start)), 0

    return await run.cached("family", migrate)


async def join_family(
    origin: RunJournal, tree: RunTree, execution: str, derivation: Derivation, tools: Tools, *, repeat: bool = False
) -> Lineage:
    """Add a derived run to its origin's family, and return the new run's lineage. `repeat` is a fork's `--yes`."""
    family = await family_of(origin, tree.start, tools)
    await _record_run(family, origin, tree, tools)
    await family.add_member(execution)
    if derivation == "follow-up":
        await _record_interrupted(family, origin, tree, tools)
    if derivation == "fork":
        await family.record_fork(execution)
    lineage = family.lineage.derive(derivation, execution)
    if repeat:
        return lineage.model_copy(update={"may_repeat": await family.starts(), "request": execution})
    return lineage


async def record_discarded(run: RunJournal, discarded: RunTree, tools: Tools) -> None:
    """Record the side effects of steps that a retry will run again, as if a fork had made them.

    So the retry asks a person before it repeats one, and an idempotent call with the same arguments keeps its key.
    """
    if not discarded.steps:
        return
    start, branch = discarded.start, f"{run.execution}-discarded"
    lineage = (await family_of(run, start, tools)).lineage
    family = Family(run.journal, lineage.model_copy(update={"branch": branch}))
    await family.add_member(run.execution)
    await family.record_fork(branch)
    for step in discarded.steps:
        if step.begin.step.shape == "detach" and step.begin.inputs:
            await family.record_start(detach_name(step.begin.step.name))
        for position, call in step.calls.items():
            if isinstance(call, ToolCall) and call.name in start.tools and is_own_turn(position, step.begin):
                await _record_call(family, run, start, step, position, call, tools)
                if isinstance(sent := await run.value(call.arguments), dict):
                    identity = await identify(run, position, call.name, sent, tools.get(call.name))
                    await family.record_fork_call(identity, start.tools[call.name])


async def identify(
    run: RunJournal,
    position: Position,
    name: str,
    sent: Mapping[str, Any],
    tool: AnyTool | None,
    validated: Mapping[str, Any] | None = None,
) -> CallIdentity:
    """Return the identity of the call at a position."""
    begin = await run.need(position.frame.begin, StepBegin)
    inputs = await trusted_inputs(run, position)
    context = ids.digest(begin.scope, inputs.blob or inputs.head)
    return CallIdentity(
        name, sent, validated, context, reads_context=bool(tool and tool.context_parameters), scope=begin.scope
    )


async def trusted_inputs(run: RunJournal, position: Position) -> Text:
    """Return the inputs of the nearest chain that a step started, or else the run's inputs.

    A chain that a model called as a tool does not count, because the model chose its inputs.
    """
    for above in position.before_calls.ancestors:
        if inputs := (await run.need(above.begin, StepBegin)).inputs:
            return inputs
    return (await run.start()).inputs


def own_key(start: RunStart, author: str | None, position: Position, call: CallIdentity) -> str:
    """Return a call's idempotency key within its branch. `author` is the run that asked for a copied call."""
    inherited = start.keys.get(ids.digest(position.frame, call.tool, json.dumps(call.sent, sort_keys=True)))
    return inherited or ids.digest(author or start.execution, position)


def has_side_effects(spec: ToolSpec, tool: AnyTool | None) -> bool:
    """Return whether a tool is not idempotent, either in a run's snapshot or on this worker."""
    return not spec.idempotent or (tool is not None and not tool.spec.idempotent)


def detach_name(step: str) -> str:
    """Return the name under which the family records the start of a detach step, as it does a tool's."""
    return f"step {step}"


def guarded_names(start: RunStart, tools: Tools) -> set[str]:
    """Return the names under which this run could record a start: the tools, and the steps that detach a chain."""
    return {*tools, *(detach_name(step.name) for step in start.all_steps if step.detach)}


async def _record_run(family: Family, run: RunJournal, tree: RunTree, tools: Tools) -> None:
    """Record in the family every side effect that a run's journal shows."""
    await family.add_member(run.execution)
    for name in tree.start.guarded:
        await family.record_start(name, tree.start.derived_from)
    for step in tree.steps:
        if step.begin.step.shape == "detach" and step.begin.inputs and not step.begin.reused_from:
            await family.record_start(detach_name(step.begin.step.name))
        for position, call in step.calls.items():
            was_recorded_when_copied = call.reused_from and tree.start.lineage
            if isinstance(call, ToolCall) and call.name in tree.start.tools and not was_recorded_when_copied:
                await _record_call(family, run, tree.start, step, position, call, tools)
    for name in await run.positions():
        if name.kind is Kind.UNKNOWN_OUTCOME:
            await _record_old_unknown(family, run, Position((await run.need(name, UnknownOutcome)).position), tools)


async def _record_call(
    family: Family, run: RunJournal, start: RunStart, step: StepTree, position: Position, call: ToolCall, tools: Tools
) -> None:
    """Record that a tool with side effects was started, or else the idempotency key that the call used."""
    spec, tool = start.tools[call.name], tools.get(call.name)
    if has_side_effects(spec, tool):
        if call.reused_from or await run.get(position.attempt(0), Attempt):
            await family.record_start(call.name)
    elif tool and tool.context_parameters:
        identity = CallIdentity(call.name, await run.value(call.arguments))
        asker = step.calls.get(position.parent, step.begin)
        await family.idempotency_key(step.frame, identity, own_key(start, asker.reused_from, position, identity))


async def _record_interrupted(family: Family, run: RunJournal, tree: RunTree, tools: Tools) -> None:
    """Record the calls that a run's end interrupted as unknown, so that no later message repeats one unasked.

    The attempts are read, because a worker may have begun one while the end of a terminated run was being written.
    """
    steps = {step.frame: step for step in tree.steps}
    for position in {at.subject for at in await run.positions() if at.kind is Kind.ATTEMPT}:
        if position.kind is not Kind.TOOL_CALL or (step := steps.get(position.frame)) is None:
            continue
        if (call := step.calls.get(position)) and not (call.failure and call.failure.type == FailureKind.CANCELLED):
            continue
        reply = step.calls.get(position.parent)
        request = reply.calls[position.number] if isinstance(reply, ModelCall) else await step_call(run, step.begin)
        spec, tool = tree.start.tools.get(request.name), tools.get(request.name)
        if spec and has_side_effects(spec, tool):
            decision = step.decision(position)
            corrected = [await run.value(decision.arguments)] if decision and decision.arguments else []
            for arguments in (request.arguments, *corrected):
                await family.record_unknown(await identify(run, position, request.name, arguments, tool), spec)


async def _record_old_unknown(family: Family, run: RunJournal, position: Position, tools: Tools) -> None:
    """Record an unknown outcome that release 0.1 kept in the run's own journal.

    A retry copied that note but not always the call, so the call is also looked for in the run's ancestors.
    """
    source: RunJournal | None = run
    while source and (start := await source.get(RUN_START, RunStart)):
        call = await source.get(position, ToolCall)
        if call and call.name in start.tools:
            identity = await identify(
                source, position, call.name, await source.value(call.arguments), tools.get(call.name)
            )
            await family.record_unknown(identity, start.tools[call.name])
        source = run.journal.run(start.derived_from) if start.derived_from else None


async def _record_relatives(run: RunJournal, tools: Tools) -> None:
    """Record the side effects of every run of release 0.1 that is linked to this run."""
    pending, seen = [run.execution], {run.execution}
    while pending:
        relative = run.journal.run(pending.pop())
        tree = await read_tree(relative)
        if tree is None or tree.start.lineage:
            continue
        await _record_run(Family(run.journal, await _lineage(relative, tree.start)), relative, tree, tools)
        linked = {*await relative.derived_runs(), tree.start.derived_from or relative.execution}
        pending += linked - seen
        seen |= linked


async def _lineage(run: RunJournal, start: RunStart) -> Lineage:
    """Work out the lineage of a run of release 0.1, as far back as its ancestors are stored."""
    derived: list[tuple[Derivation, str]] = []
    oldest = start.execution
    ancestor: RunStart | None = start
    while ancestor and ancestor.lineage is None and ancestor.derived_from and ancestor.derivation:
        derived.append((ancestor.derivation, ancestor.execution))
        oldest = ancestor.derived_from
        ancestor = await run.journal.run(oldest).get(RUN_START, RunStart)
    lineage = ancestor.lineage if ancestor and ancestor.lineage else Lineage.first(oldest)
    for derivation, execution in reversed(derived):
        lineage = lineage.derive(derivation, execution)
    return lineage
