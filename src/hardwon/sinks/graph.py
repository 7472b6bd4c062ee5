"""Writes a run's journal to the graph. Node ids come from positions, so repeating a write changes nothing."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from hardwon.core.payloads import Pruned
from hardwon.core.position import RETRIED, RUN_END, Kind, Position
from hardwon.core.records import Failure, ModelCall, Retried, RunStart, ToolCall, Usage
from hardwon.core.result import milliseconds
from hardwon.graph import deletion
from hardwon.graph.connection import Row
from hardwon.graph.graph import metadata_index
from hardwon.journal.counting import billed_usage, is_own_turn
from hardwon.journal.failed_items import failed_items
from hardwon.journal.journal import JournalDamaged, RunJournal
from hardwon.journal.run_tree import RunTree, StepTree, read_tree
from hardwon.journal.teachings import TeachingStore
from hardwon.learning import projection, teachings
from hardwon.learning.index import Index
from hardwon.util.text import iso

TEXT = 5000
"""The most characters of an input, an output or an answer that the graph keeps."""

_ROWS_AT_ONCE = 250
_WRITE_TIMEOUT = 10.0
"""Seconds to wait for a write. This limits how long a run's result is delayed if Neo4j answers pings but not writes."""


async def project(index: Index, run: RunJournal, positions: Sequence[Position] | None) -> None:
    """Write the entries at `positions` to the graph, or with None the whole run."""
    try:
        await _project(index, run, positions)
        if positions is None and (given := await TeachingStore(run.journal).feedback_on(run.execution)):
            await teachings.project(index, run.journal, [given.id])  # it reached the graph before its run did
    except JournalDamaged:
        # Record the end of a damaged run anyway, or the graph would show the run as running for ever.
        if (tree := await read_tree(run, [RUN_END])) and tree.end:
            await _project(index, run, [])
            await index.graph.run("record_ending", _WRITE_TIMEOUT, id=run.execution, ending=execution_ending(tree))
        raise
    finally:
        if positions is None and (erased := [at.name for at in await run.positions() if at.kind is Kind.ERASED_LESSON]):
            await deletion.delete_patterns(index.graph, "patterns_by_id", Pruned(), ids=erased)
        # If this worker was frozen while `forget` erased the run, it has just written the run back. Erase it again.
        if await run.journal.is_erased(run.execution):
            await deletion.erase_executions(index.graph, [run.execution], Pruned())


async def _project(index: Index, run: RunJournal, positions: Sequence[Position] | None) -> None:
    graph = index.graph
    await graph.connection.prepare()  # in an outage, fail here rather than after reading a long journal
    if (tree := await read_tree(run, positions)) is None:
        return
    start = tree.start
    # A follow-up of release 0.1 has copies of earlier turns, whose nodes belong to the runs that made them.
    calls = [(step, at, call) for step in tree.steps for at, call in step.calls.items() if is_own_turn(at, step.begin)]
    rows = {
        "llm_calls": [_model_call(start, step, at, call) for step, at, call in calls if isinstance(call, ModelCall)],
        "tool_calls": [_tool_call(start, step, at, call) for step, at, call in calls if isinstance(call, ToolCall)],
        "failures": [row for step in tree.steps for row in projection.failure_rows(step.within(start), step)],
    }
    retried = await run.get(RETRIED, Retried) if tree.end else None
    execution = {
        "id": start.execution,
        "fields": execution_fields(start),
        "derivedFrom": start.derived_from,
        "retriedBy": retried and retried.execution,
    }
    # Steps are sorted by depth and then by start time, so that each is written after the steps that it links to.
    ordered = sorted(tree.steps, key=lambda step: (len(step.frame.kinds), step.begin.time))
    ending: Row = {}
    learnt: list[Row] = []
    if tree.end and (whole := tree if positions is None else await read_tree(run)):
        learnt = await projection.learnt_rows(index, whole)
        shared = start.learn and start.shares_text(start.scope)  # `past_runs` finds only runs that have terms
        ending = execution_ending(tree) | {"terms": index.terms(start.scope, start.request.head) if shared else None}
        ending["failedItems"] = len(failed_items(whole)) or None
    # The run's end is in the last write, so that a run which the graph shows as ended is complete.
    batches = _batches([_step(start, step) for step in ordered], rows)
    writes = [("record", {"execution": execution, **batch}) for batch in batches]
    writes += [("learn", row) for row in learnt]
    for number, (query, parameters) in enumerate(writes, 1):
        await graph.run(query, _WRITE_TIMEOUT, ending=ending if number == len(writes) else {}, **parameters)


def _batches(steps: list[Row], rows: dict[str, list[Row]]) -> Iterator[dict[str, list[Row]]]:
    """Split steps and their calls and failures into writes. No call or failure is written before the last step."""
    while len(steps) > _ROWS_AT_ONCE:
        yield {"steps": steps[:_ROWS_AT_ONCE], **{name: [] for name in rows}}
        steps = steps[_ROWS_AT_ONCE:]
    for offset in range(0, max(1, *map(len, rows.values())), _ROWS_AT_ONCE):
        yield {"steps": steps, **{name: items[offset : offset + _ROWS_AT_ONCE] for name, items in rows.items()}}
        steps = []


def execution_fields(start: RunStart) -> Row:
    """Return the properties that a run's node has from its start."""
    return {
        "userRequest": start.request.head,
        "status": "running",
        "startTime": iso(start.time),
        "totalTokens": 0,
        "inputTokens": 0,
        "outputTokens": 0,
        "stepCount": 0,
        "scope": start.scope,
        "workflowId": start.workflow_id,
        "chain": start.chain.name,
        "derivation": start.derivation,
        "thread": start.thread,
        "holdout": start.holdout,
        "metadata": json.dumps(start.metadata, ensure_ascii=False),
        "metadataIndex": metadata_index(start.metadata),
    }


def execution_ending(tree: RunTree) -> Row:
    """Return the properties that a run's node gains at its end, or none if it has not ended."""
    start, end = tree.start, tree.end
    if end is None:
        return {}
    return {
        "status": end.status,
        "endTime": iso(end.time),
        "duration": milliseconds(start.time, end.time),
        "totalTokens": end.usage.total_tokens,
        **_usage(end.usage),
        "stepCount": end.steps,
        "answer": end.answer and end.answer.head[:TEXT],
        **_error(end.failure),
        "errorStack": end.failure and end.failure.trace,
    }


def _step(start: RunStart, step: StepTree) -> Row:
    begin, end = step.begin, step.end
    spec, parent = begin.step, step.frame.parent_frame
    fields = {
        **_owner(start, step),
        "name": spec.name,
        "agentName": spec.agent_name,
        "agentRole": spec.role,
        "shape": spec.shape,
        "scope": begin.scope,
        "itemIndex": step.frame.number if step.frame.kind is Kind.ITEM else None,
        "status": "running",
        "input": begin.task.head[:TEXT],
        "lessonIds": [given.id for given in begin.lessons],
        "timestamp": iso(begin.time),
        "reusedFrom": begin.reused_from,
    }
    ending = end and {
        "status": end.status,
        "output": end.output.head[:TEXT] if end.output else "",
        "toolCalls": end.tool_calls,
        "turns": end.turns - begin.first_stored_turn,
        **_usage(end.usage),
        "duration": milliseconds(begin.time, end.time),
        **_error(end.failure),
    }
    return {
        "id": step.frame.node_id(start.execution),
        "fields": fields,
        "ending": (ending or {}) | _decision(step, step.frame),
        "within": parent.node_id(start.execution) if parent else None,
        "follows": [Position(frame).node_id(start.execution) for frame in begin.follows],
    }


def _model_call(start: RunStart, step: StepTree, position: Position, call: ModelCall) -> Row:
    return _call(start, step, position, call) | {
        "model": call.model,
        "output": call.content.head[:TEXT],
        "finishReason": call.finish_reason,
        "notes": call.notes or None,
        **_usage(billed_usage(call)),
    }


def _usage(usage: Usage) -> Row:
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cachedTokens": usage.cached_tokens,
        "cacheWriteTokens": usage.cache_write_tokens,
        "reasoningTokens": usage.reasoning_tokens,
        "cost": usage.cost,
    }


def _tool_call(start: RunStart, step: StepTree, position: Position, call: ToolCall) -> Row:
    return _call(start, step, position, call) | {
        "tool": call.name,
        "input": call.arguments.head[:TEXT],
        "output": call.output.head[:TEXT],
        **_decision(step, position),
    }


def _decision(step: StepTree, position: Position) -> Row:
    if (given := step.decision(position)) is None:
        return {}
    prefix = given.wants
    return {
        prefix: given.status,
        f"{prefix}By": given.by,
        f"{prefix}Reason": given.reason,
        f"{prefix}Time": iso(given.time),
        **({"corrected": True} if given.arguments else {}),
    }


def _call(start: RunStart, step: StepTree, position: Position, call: ModelCall | ToolCall) -> Row:
    return {
        **_owner(start, step),
        "id": position.node_id(start.execution),
        "stepId": step.frame.node_id(start.execution),
        "turn": position.turn,
        "callIndex": position.number if position.kind is Kind.TOOL_CALL else None,
        "status": "failed" if call.failure else "completed",
        "timestamp": iso(call.time),
        "duration": milliseconds(call.time, call.ended),
        "reusedFrom": call.reused_from,
        **_error(call.failure),
    }


def _owner(start: RunStart, step: StepTree) -> Row:
    return {"project": start.project, "executionId": start.execution, "stepIndex": step.frame.top_step.number}


def _error(failure: Failure | None) -> Row:
    return {"errorType": failure.type, "errorMessage": failure.message} if failure else {}
