"""Writes a run's failures, lessons and successful approaches to the graph."""

from __future__ import annotations

from hardwon.core import ids
from hardwon.core.records import Approach, RunEnd, RunStart
from hardwon.graph.connection import Row
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.learning.extract import Occurrence, approach, failures_in, verdicts
from hardwon.learning.index import TASK, Index
from hardwon.learning.lesson_text import lesson, tool_of
from hardwon.learning.redaction import Incident
from hardwon.util.text import iso

CONTEXT = 1000
_NEARLY_THE_SAME = 0.9


def failure_rows(start: RunStart, step: StepTree) -> list[Row]:
    """Return the graph's rows for a step's failures. These are written while the run is still going."""
    return [
        {
            "signature": found.fault.signature,
            "fields": {
                **_origin_fields(start, step),
                **_lesson_fields(start, found),
                "solves": None,  # set by `learn`, which must see whether the cluster had a cure before
                "clusterId": found.fault.cluster,
                "agentName": step.begin.step.agent_name,
                "tool": found.fault.tool,
                "errorType": found.failure.type,
                "errorMessage": found.failure.message,
                "errorStack": found.failure.trace,
                "context": found.context[:CONTEXT],
                "timestamp": iso(found.time),
                "teaches": found.failure.teaches,
            },
        }
        for found in failures_in(start, step)
    ]


async def learnt_rows(index: Index, tree: RunTree) -> list[Row]:
    """Return the parameters of the query `learn` for each request of an ended run that taught something.

    They hold what is known only at a run's end: its cures, its approaches, and whether its lessons helped.
    """
    if tree.end is None or not tree.start.learn:
        return []
    by_request: dict[tuple[str, str | None], list[StepTree]] = {}
    for step in tree.steps:
        by_request.setdefault((step.begin.scope, step.begin.topic), []).append(step)
    rows = [await _learnt_from(index, steps[0].within(tree.start), tree.end, steps) for steps in by_request.values()]
    return [row for row in rows if row]


async def _learnt_from(index: Index, start: RunStart, end: RunEnd, steps: list[StepTree]) -> Row | None:
    found = [(step, failure) for step in steps for failure in failures_in(start, step) if failure.failure.teaches]
    # A node enters the search indexes, and so can be recalled, only once it has these properties.
    indexed = {"terms": index.terms(start.scope, start.request.head), "embeddingModel": ""}
    successes = [
        _origin_fields(start, step)
        | indexed
        | {
            "id": f"success-{ids.started_ms(start.execution)}-{ids.digest(start.execution, step.frame)[:12]}",
            "step": step.begin.step.name,
            "sequence": tools,
            "needs": sorted(set(tools)),
            "timestamp": iso(end.time),
        }
        for step in steps
        if end.status == "completed" and (tools := approach(step)) and not _is_known(start, tools, step.begin.approach)
    ]
    # The items of a fan-out mostly use the same tools, so each sequence is stored once per step name.
    successes = list({(row["step"], *row["sequence"]): row for row in reversed(successes)}.values())
    verdict_rows = [
        {"step": step.frame.node_id(start.execution), "cluster": cluster, "recurred": recurred}
        for step in steps
        for cluster, recurred in sorted(verdicts(start, step).items())
    ]
    if not (found or successes or verdict_rows):
        return None
    return {
        "execution": start.execution,
        "failures": [
            _lesson_fields(start, failure) | await _without_values(index, start, step, failure) | indexed
            for step, failure in found
        ],
        "successes": successes,
        "verdicts": verdict_rows,
        "placing": await index.embed_request(start.scope, start.request.head) if found or successes else None,
    }


def _is_known(start: RunStart, tools: list[str], given: Approach | None) -> bool:
    """Return whether a step only followed the approach of nearly the same request, which need not be stored again.

    Release 0.1 stored every approach, and `rebuild` gives its runs the same nodes.
    """
    return start.format > 1 and given is not None and given.tools == tools and given.score >= _NEARLY_THE_SAME


async def _without_values(index: Index, start: RunStart, step: StepTree, found: Occurrence) -> Row:
    """Return the lesson without values, for a run that has no scope.

    It is worded now, while the run's calls and the source of its tools are available.
    """
    if start.shares_text(start.scope):
        return {}
    check = step.begin.step.check
    incident = Incident(
        found.failure,
        start.request.head,
        found.fault.tool,
        found.arguments,
        found.working_arguments,
        cure=[tool_of(call) for call in found.cure],
        tried=list(dict.fromkeys(map(tool_of, found.tried))),
        reviewer=check.tool if check else None,
    )
    redacted = await index.redactor.redact(incident, start.tools)
    return {"redactedError": redacted.error, "redactedLesson": redacted.lesson}


def _origin_fields(start: RunStart, step: StepTree) -> Row:
    return {
        "project": start.project,
        "scope": start.scope,
        "executionId": start.execution,
        "stepIndex": step.frame.top_step.number,
        "taskDescription": start.request.head[:TASK],
    }


def _lesson_fields(start: RunStart, found: Occurrence) -> Row:
    context = f"Calling {tool_of(found.failing_call)}" if found.failing_call else found.context
    tools = {found.fault.tool, *(tool_of(call) for call in found.cure)}
    return {
        "id": found.id,
        "private": None if start.shares_text(start.scope) else True,
        "lessons": lesson(
            found.failure.message,
            context,
            start.request.head,
            found.cure,
            list(dict.fromkeys(map(tool_of, found.tried))),
        ),
        "needs": sorted(filter(None, tools)),
        "failingCall": found.failing_call,
        "workingCalls": found.cure or None,
        "triedCalls": found.tried or None,
        "solves": found.fault.cluster if found.cure and found.failure.teaches and start.learn else None,
    }
