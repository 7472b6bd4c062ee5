"""show. It starts no service, as it reads the journal."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from temporalio.service import RPCError

from hardwon.cli import approvals
from hardwon.cli.output import say, say_json
from hardwon.cli.progress import call_notes, describe_call, describe_note
from hardwon.cli.session import open_services, wait_for
from hardwon.client.client import Client
from hardwon.core.position import ROOT, Position
from hardwon.core.records import Decision, ModelCall, RunEnd, StepEnd, ToolCall, Verdict
from hardwon.core.result import milliseconds
from hardwon.errors import HardwonError, RunNotFound
from hardwon.journal.approvals import waiting as waiting_for_approval
from hardwon.journal.locks import RunLocks
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.sinks.span_builder import SpanBuilder
from hardwon.temporal import lookup
from hardwon.tracing.runtree import run_object
from hardwon.util.formatting import count, dollars, duration
from hardwon.util.text import shorten, well_formed
from hardwon.views import listing, run_details
from hardwon.views.diagnosis import diagnose
from hardwon.worker.services import Services

_FINDINGS = 20


def show(id: str, number: int | None, as_json: bool, as_runs: bool) -> None:
    wait_for(_show(open_services(), id, number, as_json, as_runs))


async def _show(services: Services, id: str, number: int | None, as_json: bool, as_runs: bool) -> None:
    journal = services.open_journal()
    if (start := await listing.find_start(services.open_graph(), journal, well_formed(id))) is None:
        raise await _unrecorded(services, id)
    tree = await listing.need_tree(run := journal.run(start.execution))
    if as_runs:
        return say_json([run_object(span) async for span in SpanBuilder(run, tree).spans()])
    if number is not None:
        detail = await run_details.call_detail(run, tree, number)
        return say_json(detail) if as_json else say(_call_text(detail))
    asks, waiting = await waiting_for_approval(run), [] if tree.end else await _waiting(services, tree)
    waiting += [f"approval of {approvals.describe(ask)} {ask.warning}".rstrip() for ask in asks]
    if as_json:
        return say_json(await run_details.as_json(run, tree) | {"waiting": waiting, "approvals": [*map(asdict, asks)]})
    paused = RunLocks(services.settings).is_paused(start.execution)
    return say("\n".join([*_drawn(tree, listing.standing(asks, paused)), *(f"Waiting for {w}" for w in waiting)]))


async def _unrecorded(services: Services, id: str) -> HardwonError:
    """Temporal knows of a run that no worker has begun, and of one that a worker refused."""
    with suppress(HardwonError, RPCError):
        async with Client(services, await services.connect_temporal()) as client:
            if result := await (handle := await client.get(id)).ended():
                return HardwonError(f"{result.summary}\nIt is not in the journal here, so there is no more to show.")
            return HardwonError(
                f"{handle.id} is on the queue {handle.task_queue}, and not yet in the journal here. "
                "Is `hardwon worker` running, with this HARDWON_STORE?"
            )
    return RunNotFound(id)


async def _waiting(services: Services, tree: RunTree) -> list[str]:
    """Return the outages that a run sits out. The journal knows more of approvals than its memo does."""
    with suppress(HardwonError, RPCError):
        client = await services.connect_temporal()
        if workflow := await lookup.newest_run(client, tree.start.workflow_id, tree.start.execution):
            reasons = (await lookup.facts(workflow)).get("waiting") or []
            return [reason for reason in reasons if not reason.startswith("approval")]
    return []


def _drawn(tree: RunTree, unfinished: str) -> list[str]:
    start, end, usage = tree.start, tree.end, tree.usage()
    below, numbers = tree.children(), run_details.numbers(tree)

    def ending(began: float, ended: RunEnd | StepEnd | None, frame: Position) -> str:
        if ended is None or ended.status == "skipped":
            return ended.status if ended else unfinished
        cost = f", {dollars(usage[frame].cost)}" if usage[frame].cost else ""
        took, tokens = duration(milliseconds(began, ended.time)), count(usage[frame].total_tokens, "token")
        return f"{ended.status} ({took}, {tokens}{cost})"

    def branch(step: StepTree) -> list[str]:
        begin = step.begin
        name = shorten(f"{begin.label} ({begin.step.agent})" if begin.step.agent else begin.label, 80)
        leaves = [[f"lesson {lesson.id}: {shorten(lesson.lesson, 100)}"] for lesson in begin.lessons]
        leaves += [[f"approach: {', '.join(begin.approach.tools)}"]] if begin.approach else []
        for position, part in run_details.in_sequence(step, below):
            match part:
                case StepTree():
                    leaves.append(branch(part))
                case ModelCall() | ToolCall():
                    turn = run_details.turn_number(position, step.begin) if isinstance(part, ModelCall) else None
                    line = f"{numbers[position]} {describe_call(part)}" + (f"  turn {turn}" if turn else "")
                    leaves.append([line, *call_notes(part)])
                case Verdict() | Decision():
                    leaves.append([describe_note(part)])
        return [f"step {name}  {ending(begin.time, step.end, step.frame)}", *_hung(leaves)]

    lines = [f"{start.execution}  chain {shorten(start.chain.name, 60)}  {ending(start.time, end, ROOT)}"]
    lines.append(f"Request: {shorten(start.request.head, 200)}")
    lines += [f"{str(start.derivation).capitalize()} of {start.derived_from}"] if start.derived_from else []
    lines += _hung([branch(step) for step in below.get(ROOT, ())])
    if end and end.answer:
        lines.append(f"Answer: {shorten(end.answer.head, 400)}")
    if end and end.failure:
        lines.append(f"Error: {end.failure.type}: {shorten(end.failure.message, 1000)}")
    if end and end.usage.cost is None:
        lines.append("Cost: unknown")
    found = diagnose(tree)
    lines += [
        f"! step {shorten(one.step, 60)}, call {numbers[one.position]}: {one.message}" for one in found[:_FINDINGS]
    ]
    return lines + [f"! and {len(found) - _FINDINGS:,} more, which --json lists"] * (len(found) > _FINDINGS)


def _hung(branches: list[list[str]]) -> list[str]:
    return [
        (("├─ ", "│  "), ("└─ ", "   "))[branch is branches[-1]][place > 0] + line
        for branch in branches
        for place, line in enumerate(branch)
    ]


def _call_text(detail: dict[str, Any]) -> str:
    def body(message: dict[str, Any]) -> str:
        calls = [json.dumps(call, ensure_ascii=False) for call in message.get("tool_calls", ())]
        reasoning = message.get("reasoning") and f"[Reasoning: {message['reasoning']}]"
        return "\n".join(filter(None, [reasoning, message["content"], *calls]))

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
