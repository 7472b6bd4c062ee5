"""list and show. Neither starts a service: without the graph they read the journal."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from temporalio.service import RPCError

from hardwon.cli.output import count, duration, note, say, say_json, table
from hardwon.cli.progress import describe_call
from hardwon.cli.session import open_services, wait_for
from hardwon.client import listing
from hardwon.client.client import RunNotFound
from hardwon.client.locks import RunLocks
from hardwon.core import ids
from hardwon.core.errors import HardwonError, UsageError
from hardwon.core.records import Failure, ModelCall, RunEnd, StepEnd, ToolCall, Usage
from hardwon.core.result import Result, milliseconds
from hardwon.core.text import iso, shorten, well_formed
from hardwon.journal.journal import RunJournal
from hardwon.journal.reading import RunTree, StepTree, messages_sent, read_tree
from hardwon.sinks.tree import TreeBuilder
from hardwon.tracing.runtree import run_object
from hardwon.worker import executions
from hardwon.worker.services import Services


def list_runs(filters: listing.Filters, only_paused: bool, as_json: bool) -> None:
    services = open_services()
    asked = replace(filters, limit=2**31 - 1) if only_paused else filters
    runs = wait_for(listing.list_runs(services.open_graph(), services.open_journal(), asked))
    paused = set(RunLocks(services.settings).paused()) & {run.id for run in runs if run.status == "running"}
    runs = [run for run in runs if run.id in paused or not only_paused][: filters.limit]
    if as_json:
        return say_json([asdict(run) | {"paused": run.id in paused} for run in runs])
    if not runs:
        return note("No run matches. Start one with `hardwon run`.")
    rows = [("ID", "STATUS", "STARTED (UTC)", "TOOK", "TOKENS", "CHAIN", "REQUEST")]
    for run in runs:
        status = "paused" if run.id in paused else run.status
        took, tokens = (
            ("", "") if run.duration_ms is None else (duration(run.duration_ms), f"{run.usage.total_tokens:,}")
        )
        started = run.start_time[:19].replace("T", " ")
        rows.append((run.id, status, started, took, tokens, shorten(run.chain, 20), shorten(run.request, 50)))
    return say(table(rows))


def show(id: str, number: int | None, as_json: bool, as_runs: bool) -> None:
    wait_for(_show(open_services(), well_formed(id), number, as_json, as_runs))


async def _show(services: Services, id: str, number: int | None, as_json: bool, as_runs: bool) -> None:
    journal = services.open_journal()
    start = await listing.find_start(services.open_graph(), journal, id)
    if start is None or (tree := await read_tree(run := journal.run(start.execution))) is None:
        raise RunNotFound(id)
    if as_runs:
        return say_json([run_object(span) async for span in TreeBuilder(run, tree).spans()])
    if number is not None:
        detail = await _call(run, tree, number)
        return say_json(detail) if as_json else say(_call_text(detail))
    waiting = [] if tree.end else await _waiting(services, tree)
    if as_json:
        return say_json(await _as_json(run, tree) | {"waiting": waiting})
    paused = RunLocks(services.settings).is_paused(start.execution)
    return say("\n".join([*_drawn(tree, "paused" if paused else "running"), *(f"Waiting for {w}" for w in waiting)]))


async def _waiting(services: Services, tree: RunTree) -> list[str]:
    with suppress(HardwonError, RPCError):
        client = await services.connect_temporal()
        if workflow := await executions.newest_run(client, tree.start.workflow_id, tree.start.execution):
            return list((await executions.facts(workflow)).get("waiting") or [])
    return []


def _drawn(tree: RunTree, unfinished: str) -> list[str]:
    start, end = tree.start, tree.end
    lines = [f"{start.execution}  chain {shorten(start.chain.name, 60)}  {_ending(start.time, end, unfinished)}"]
    lines.append(f"Request: {shorten(start.request.head, 200)}")
    lines += [f"Retry of {start.derived_from}"] if start.derived_from else []
    number = 0
    for step in tree.steps:
        branch, trunk = ("└─", "   ") if step is tree.steps[-1] else ("├─", "│  ")
        agent = start.chain.steps[step.begin.index].agent
        name = shorten(f"{step.begin.name} ({agent})" if agent else step.begin.name, 80)
        lines.append(f"{branch} step {name}  {_ending(step.begin.time, step.end, unfinished)}")
        leaves = [f"lesson {lesson.id}: {shorten(lesson.lesson, 100)}" for lesson in step.begin.lessons]
        leaves += [f"approach: {', '.join(step.begin.approach.tools)}"] if step.begin.approach else []
        leaves += [f"{number + n} {describe_call(call)}" for n, call in enumerate(step.calls.values(), 1)]
        number += len(step.calls)
        lines += [f"{trunk}{'└─' if n == len(leaves) else '├─'} {leaf}" for n, leaf in enumerate(leaves, 1)]
    if end and end.answer:
        lines.append(f"Answer: {shorten(end.answer.head, 400)}")
    if end and end.failure:
        lines.append(f"Error: {end.failure.type}: {shorten(end.failure.message, 1000)}")
    return lines


def _ending(began: float, end: RunEnd | StepEnd | None, unfinished: str) -> str:
    if end is None:
        return unfinished
    return f"{end.status} ({duration(milliseconds(began, end.time))}, {count(end.usage.total_tokens, 'token')})"


async def _as_json(run: RunJournal, tree: RunTree) -> dict[str, Any]:
    start, end = tree.start, tree.end
    answer = await run.text(end.answer) if end and end.answer else None
    result = Result.of(start, end, answer) if end else Result(start.execution, start.workflow_id, "running")
    numbers = {position: n for n, (_, position) in enumerate(_numbered(tree), 1)}
    steps = [
        {
            "id": ids.step_id(start.execution, step.frame),
            "name": step.begin.name,
            "status": step.end.status if step.end else "running",
            "output": await run.text(step.end.output) if step.end and step.end.output else None,
            "error": _error(step.end.failure if step.end else None),
            "lessons": [lesson.model_dump() for lesson in step.begin.lessons],
            "calls": [_summary(numbers[position], call) for position, call in step.calls.items()],
        }
        for step in tree.steps
    ]
    return result.to_dict() | {
        "request": await run.text(start.request),
        "chain": start.chain.name,
        "scope": start.scope,
        "metadata": start.metadata,
        "start_time": iso(start.time),
        "derived_from": start.derived_from,
        "steps": steps,
    }


def _numbered(tree: RunTree) -> list[tuple[StepTree, str]]:
    return [(step, position) for step in tree.steps for position in step.calls]


def _summary(number: int, call: ModelCall | ToolCall) -> dict[str, Any]:
    usage = call.usage if isinstance(call, ModelCall) and not call.reused_from else Usage()
    return {
        "number": number,
        "kind": call.kind,
        "name": call.model if isinstance(call, ModelCall) else call.name,
        "start_time": iso(call.time),
        "duration_ms": milliseconds(call.time, call.ended),
        "usage": usage.model_dump(),
        "error": _error(call.failure),
        "reused_from": call.reused_from,
    }


def _error(failure: Failure | None) -> dict[str, str] | None:
    return failure.model_dump(include={"type", "message"}) if failure else None


async def _call(run: RunJournal, tree: RunTree, number: int) -> dict[str, Any]:
    calls = _numbered(tree)
    if not 1 <= number <= len(calls):
        raise UsageError(f"This run has {count(len(calls), 'call')}, numbered from 1. `hardwon show` lists them.")
    step, position = calls[number - 1]
    call, where = step.calls[position], ids.split_call(position)
    if isinstance(call, ToolCall):
        texts = {
            "arguments": json.loads(await run.text(call.arguments)),
            "output": await run.text(call.output),
        }
        return _summary(number, call) | texts
    assert where
    reply = {
        "content": await run.text(call.content),
        "tool_calls": [request.model_dump() for request in call.calls],
    }
    return _summary(number, call) | {
        "messages": await messages_sent(run, step.frame, where[1]),
        "reply": reply,
    }


def _call_text(detail: dict[str, Any]) -> str:
    def body(message: dict[str, Any]) -> str:
        calls = [json.dumps(call, ensure_ascii=False) for call in message.get("tool_calls", ())]
        return "\n".join(filter(None, [message["content"], *calls]))

    if detail["kind"] == "tool":
        parts = [
            (detail["name"], json.dumps(detail["arguments"], ensure_ascii=False)),
            ("result", detail["output"]),
        ]
    else:
        parts = [
            *((message["role"], body(message)) for message in detail["messages"]),
            ("reply", body(detail["reply"])),
        ]
    if error := detail["error"]:
        parts.append(("error", f"{error['type']}: {error['message']}"))
    return "\n\n".join(f"--- {title} ---\n{text}" for title, text in parts)
