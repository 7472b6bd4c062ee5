"""A run as a list of rows: its steps, calls and checks.

The positions in the journal are enough to list and order the rows, so a page reads only the entries of its own rows.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from hardwon import limits
from hardwon.core.position import Kind, Position, in_order
from hardwon.core.records import Ask, Attempt, ModelCall, StepBegin, StepEnd, Text, ToolCall, Usage, Verdict
from hardwon.journal import attempts
from hardwon.journal.counting import billed_usage, turn_number
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import is_part_of_step, read_decisions
from hardwon.util.formatting import count
from hardwon.util.text import shorten
from hardwon.views.run_details import describe_wait
from hardwon.views.status import RunState, RunStatus

RowKind = Literal["step", "model", "tool", "check"]

_ROW_KINDS: dict[Kind, RowKind] = {Kind.MODEL_CALL: "model", Kind.TOOL_CALL: "tool", Kind.VERDICT: "check"}
_UNFINISHED = {"waiting": "waits for a person", "paused": "paused, as no process serves the run"}


@dataclass(frozen=True)
class Line:
    """One row of the outline."""

    position: Position
    kind: RowKind
    title: str
    summary: str
    status: RunStatus
    began: float
    ended: float | None = None
    usage: Usage | None = None
    """What this run paid for the call, or for an ended step with all the steps inside it."""
    reused: bool = False
    edited: bool = False
    stalled: bool = False
    """Whether errors or the lack of a worker hold up a call that has no result."""

    @property
    def depth(self) -> int:
        """How far the row is indented."""
        step_depth = len(self.position.frame.ancestors)
        return step_depth if self.kind == "step" else step_depth + 1


def positions(stored: Collection[Position]) -> list[Position]:
    """Return a run's rows in order: its steps, its calls (finished or not) and its checks."""
    rows = set()
    for position in stored:
        if position.kind in _ROW_KINDS:
            rows.add(position)
        elif position.kind is Kind.ATTEMPT or (is_part_of_step(position) and position.kind is not Kind.DECISION):
            rows.add(position.subject)
    return in_order(rows)


def kind_of(position: Position) -> RowKind:
    """Return what kind of row a position is."""
    return _ROW_KINDS.get(position.kind, "step")


@dataclass
class Outline:
    """Reads chosen rows of a run. `stored` holds every position in the run's journal."""

    run: RunJournal
    stored: set[Position]
    state: RunState

    async def lines(self, positions: Sequence[Position]) -> list[Line]:
        """Read these rows. A step that contains other steps has no usage until `with_totals` adds it."""
        return [line for line in await asyncio.gather(*map(self._line, positions)) if line]

    @cached_property
    def _parents(self) -> set[Position]:
        """The steps that contain other steps."""
        return {position.frame.parent_frame for position in self.stored if position.kind is Kind.BEGIN}

    async def _line(self, position: Position) -> Line | None:
        if (begin := await self.run.get(position.frame.begin, StepBegin)) is None:
            return None
        kind = kind_of(position)
        if kind == "step":
            return await self._step(position, begin)
        if position not in self.stored:
            return await self._unfinished_call(position, begin)
        if kind == "check":
            verdict = await self.run.need(position, Verdict)
            return _with_outcome(Line(position, kind, "Check", "passed", "completed", verdict.time), verdict)
        if kind == "model":
            reply = await self.run.need(position, ModelCall)
            summary = reply.answer.head if reply.answer else "calls " + ", ".join(call.name for call in reply.calls)
            title = _turn_title(position, begin)
            line = Line(position, kind, title, summary, "completed", reply.time, reply.ended, billed_usage(reply))
            return _with_outcome(line, reply)
        call = await self.run.need(position, ToolCall)
        summary = f"{_argument_values(call.arguments.head)} → {shorten(call.output.head, 120)}"
        line = Line(position, kind, call.name, summary, "completed", call.time, call.ended, edited=call.edited)
        return _with_outcome(line, call)

    async def _step(self, frame: Position, begin: StepBegin) -> Line:
        parts = [begin.step.agent or begin.step.role]
        if begin.step.shape == "wait":
            parts.append(describe_wait(begin))
        if begin.items:
            parts.append(count(begin.items, "item"))
        parts += learnt(begin)
        end = await self.run.need(frame.end, StepEnd) if frame.end in self.stored else None
        summary = " · ".join(filter(None, parts))
        line = Line(frame, "step", begin.label, summary, self.state.status_of(frame, end), begin.time)
        if end is None:
            return line
        if end.failure and end.status == "failed":
            line = replace(line, summary=f"{end.failure.type}: {end.failure.message}")
        usage = None if frame in self._parents else end.usage
        return replace(line, ended=end.time, usage=usage, reused=bool(end.reused_from))

    async def _unfinished_call(self, position: Position, begin: StepBegin) -> Line:
        first = await self.run.get(position.attempt(0), Attempt) or await self.run.need(position.ask, Ask)
        title = _turn_title(position, begin)
        if position.kind is Kind.TOOL_CALL:
            reply = await self.run.get(position.parent, ModelCall)
            title = reply.calls[position.number].name if reply else begin.step.tool or "Tool"
        status = self.state.status_of(position)
        if status == "running":
            summary, stalled = await self._progress(position)
        else:
            summary, stalled = _UNFINISHED.get(status, "has no result"), False
        if position.kind is Kind.TOOL_CALL and (arguments := await pending_arguments(self.run, position, begin)):
            summary = f"{_argument_values(arguments.head)} → {summary}"
        return Line(position, kind_of(position), title, summary, status, first.time, stalled=stalled)

    async def _progress(self, call: Position) -> tuple[str, bool]:
        """Return in words how a call of a running run is doing, and whether something holds it up."""
        tries = await attempts.history(self.run, call)
        if not tries:
            return "waits for a worker", True
        attempt, error = tries[-1]
        # A user's activity runs in a workflow of its own, which outlives the worker that started it.
        if not (error or attempt.workflow) and await self.run.journal.store.liveness(attempt.owner) != "alive":
            return "its worker has stopped, so it waits for another", True
        if errors := [met.failure for _, met in tries if met]:
            doing = "waits to try again" if error else "is being tried again"
            return f"{doing} after {count(len(errors), 'error')}. {errors[-1].type}: {errors[-1].message}", True
        return "under way", False


async def pending_arguments(run: RunJournal, call: Position, begin: StepBegin) -> Text | None:
    """Return the arguments of a tool call that has no result, as JSON. A person's correction comes first."""
    for decision in reversed((await read_decisions(run, call)).values()):
        if decision.arguments:
            return decision.arguments
    if reply := await run.get(call.parent, ModelCall):
        text = json.dumps(reply.calls[call.number].arguments, ensure_ascii=False)
        return Text(head=text[: limits.HEAD], size=len(text))
    return begin.task if begin.step.tool else None


def with_totals(lines: Sequence[Line], totals: Mapping[Position, Usage]) -> list[Line]:
    """Fill in the usage of ended steps that contain other steps, from the totals of `RunTree.usage`.

    Adding those totals up takes the whole run, so a page may be shown before they are known.
    """
    return [
        replace(line, usage=totals.get(line.position)) if line.ended and line.usage is None else line for line in lines
    ]


def _turn_title(position: Position, begin: StepBegin) -> str:
    number = turn_number(position, begin)
    return f"Turn {number:,}" if number else "Earlier turn"


def _with_outcome(line: Line, entry: ModelCall | ToolCall | Verdict) -> Line:
    line = replace(line, reused=bool(entry.reused_from))
    if entry.failure:
        return replace(line, status="failed", summary=f"{entry.failure.type}: {entry.failure.message}")
    return line


def _argument_values(text: str) -> str:
    try:
        values = json.loads(text).values()
    except (ValueError, AttributeError):
        return shorten(text, 40)
    return shorten(", ".join(json.dumps(value, ensure_ascii=False) for value in values), 40)


def learnt(begin: StepBegin) -> list[str]:
    """Return what a step was given from earlier runs, such as "2 lessons" and "1 example"."""
    return [
        count(len(given), noun) for given, noun in ((begin.lessons, "lesson"), (begin.examples, "example")) if given
    ]
