"""Formats a run, or one of its calls, as the text that `hardwon show` prints."""

from __future__ import annotations

import json
from typing import Any

from hardwon.cli.progress import call_notes, describe_call, describe_note
from hardwon.core.position import ROOT, Position
from hardwon.core.records import Decision, ModelCall, RunEnd, StepEnd, ToolCall, Verdict
from hardwon.core.result import milliseconds
from hardwon.journal.counting import turn_number
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.util.formatting import count, dollars, duration
from hardwon.util.text import shorten
from hardwon.views import run_details
from hardwon.views.diagnosis import diagnose
from hardwon.views.failure_points import describe_tolerated, tolerated_failures
from hardwon.views.status import RunState, RunStatus

_FINDINGS = 20
_TRACEBACK_LINES = 12


def run_lines(tree: RunTree, state: RunState) -> list[str]:
    """Return the lines that show a run: its tree of steps and calls, its answer or error, and its findings."""
    start, end, usage = tree.start, tree.end, tree.usage()
    below, numbers = tree.children(), run_details.call_numbers(tree)

    def outcome(status: RunStatus, began: float, ended: RunEnd | StepEnd | None, frame: Position) -> str:
        if ended is None or status == "skipped":
            return status
        cost = f", {dollars(usage[frame].cost)}" if usage[frame].cost else ""
        took, tokens = duration(milliseconds(began, ended.time)), count(usage[frame].total_tokens, "token")
        return f"{status} ({took}, {tokens}{cost})"

    def branch(step: StepTree) -> list[str]:
        begin = step.begin
        name = shorten(f"{begin.label} ({begin.step.agent})" if begin.step.agent else begin.label, 80)
        leaves = [[f"lesson {lesson.id}: {shorten(lesson.lesson, 100)}"] for lesson in begin.lessons]
        leaves += [[f"example {example.id}: {shorten(example.request, 100)}"] for example in begin.examples]
        if begin.step.shape == "wait":
            leaves.append([run_details.describe_wait(begin)])
        if begin.files:
            leaves.append([f"files: {shorten(', '.join(file.name for file in begin.files), 200)}"])
        if begin.approach:
            leaves.append([f"approach: {', '.join(begin.approach.tools)}"])
        for position, part in run_details.in_sequence(step, below):
            match part:
                case StepTree():
                    leaves.append(branch(part))
                case ModelCall() | ToolCall():
                    turn = turn_number(position, step.begin) if isinstance(part, ModelCall) else None
                    line = f"{numbers[position]} {describe_call(part)}" + (f"  turn {turn}" if turn else "")
                    files = part.files if isinstance(part, ToolCall) else []
                    leaves.append([line, *call_notes(part), *(f"file {_file_text(f.described())}" for f in files)])
                case Verdict() | Decision():
                    leaves.append([describe_note(part)])
        status = state.status_of(step.frame, step.end)
        return [f"step {name}  {outcome(status, begin.time, step.end, step.frame)}", *_as_tree(leaves)]

    lines = [
        f"{start.execution}  chain {shorten(start.chain.name, 60)}  {outcome(state.status, start.time, end, ROOT)}"
    ]
    lines.append(f"Request: {shorten(start.request.head, 200)}")
    lines += [f"File: {_file_text(file.described())}" for file in start.files]
    if start.thread:
        lines.append(f"Thread: {start.thread}")
    if start.derived_from:
        lines.append(f"{str(start.derivation).capitalize()} of {start.derived_from}")
    if state.retried_by:
        lines.append(f"Retried by {state.retried_by}")
    lines += _as_tree([branch(step) for step in below.get(ROOT, ())])
    if end and end.answer:
        lines.append(f"Answer: {shorten(end.answer.head, 400)}")
    if end and end.failure:
        lines.append(f"Error: {end.failure.type}: {shorten(end.failure.message, 1000)}")
        lines += _function_traceback(tree)
    if tolerated := tolerated_failures(tree):
        lines.append(f"! {describe_tolerated(tree, tolerated)}")
    if end and end.usage.cost is None:
        lines.append("Cost: unknown")
    found = diagnose(tree)
    lines += [
        f"! step {shorten(one.step, 60)}, call {numbers[one.position]}: {one.message}" for one in found[:_FINDINGS]
    ]
    if len(found) > _FINDINGS:
        lines.append(f"! and {len(found) - _FINDINGS:,} more, which --json lists")
    return lines


def _function_traceback(tree: RunTree) -> list[str]:
    """Return the last lines of the traceback of a run that failed by an exception in a chain's own function."""
    for step in tree.steps:
        if step.begin.step.function and step.end and not step.end.inherited:
            failure = step.end.failure
            if failure and tree.end and failure == tree.end.failure:
                return [line[:200] for line in failure.stack.splitlines() if line.startswith("  ")][-_TRACEBACK_LINES:]
    return []


def _file_text(file: dict[str, Any]) -> str:
    return f"{file['name']} ({file['media_type']}, {count(file['size'], 'byte')})"


def _as_tree(branches: list[list[str]]) -> list[str]:
    """Join branches, each a list of lines, with the characters that draw a tree."""
    lines = []
    for number, (first, *rest) in enumerate(branches, 1):
        connector, indent = ("└─ ", "   ") if number == len(branches) else ("├─ ", "│  ")
        lines += [connector + first, *(indent + line for line in rest)]
    return lines


def call_text(detail: dict[str, Any]) -> str:
    """Return the messages or the arguments of one call, from `run_details.call_detail`, as text."""

    def body(message: dict[str, Any]) -> str:
        calls = [json.dumps(call, ensure_ascii=False) for call in message.get("tool_calls", ())]
        reasoning = message.get("reasoning") and f"[Reasoning: {message['reasoning']}]"
        files = [f"[File: {_file_text(file)}]" for file in message.get("files", ())]
        return "\n".join(filter(None, [reasoning, message["content"], *files, *calls]))

    if detail["kind"] == "tool":
        parts = [
            (detail["name"], json.dumps(detail["arguments"], ensure_ascii=False)),
            ("result", body({"content": detail["output"], "files": detail.get("files", ())})),
        ]
    else:
        parts = [
            *((message["role"], body(message)) for message in detail["messages"]),
            ("reply", body(detail["reply"])),
        ]
    if error := detail["error"]:
        parts.append(("error", f"{error['type']}: {error['message']}"))
    return "\n\n".join(f"--- {title} ---\n{text}" for title, text in parts)


def feedback_lines(feedback: dict[str, Any] | None) -> list[str]:
    """Return the lines that show the feedback on a run."""
    if feedback is None:
        return []
    by = f" by {feedback['by']}" if feedback["by"] else ""
    texts = [name for name in ("reason", "comment", "correction") if feedback[name]]
    lines = [f"  {name.capitalize()}: {shorten(feedback[name], 400)}" for name in texts]
    return [f"Feedback: {feedback['score']:g}{by}. {feedback['seen_by']}", *lines]
