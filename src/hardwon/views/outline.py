"""A run as rows, of which a page reads only its own. The names in the journal are enough to order them."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from hardwon.core.position import Kind, Position, in_order
from hardwon.core.records import Ask, Attempt, Failure, ModelCall, RunEnd, StepBegin, StepEnd, ToolCall, Verdict
from hardwon.journal.journal import RunJournal
from hardwon.util.formatting import count
from hardwon.util.text import shorten
from hardwon.views.run_details import turn_number

_ROW_KINDS = {Kind.MODEL_CALL: "model", Kind.TOOL_CALL: "tool", Kind.VERDICT: "check"}


@dataclass(frozen=True)
class Line:
    position: Position
    kind: str
    """step, model, tool or check."""
    title: str
    summary: str
    status: str
    began: float
    ended: float | None = None
    tokens: int = 0
    reused: bool = False
    edited: bool = False

    @property
    def depth(self) -> int:
        frame = self.position.frame
        return len(frame.ancestors) + (self.kind != "step")


def positions(stored: Collection[Position]) -> list[Position]:
    """Return a run's rows in order: its steps, its calls (finished or not) and its checks."""
    begun = {position.subject for position in stored if position.kind in (Kind.BEGIN, Kind.ATTEMPT, Kind.ASK)}
    return in_order(begun | {position for position in stored if position.kind in _ROW_KINDS})


def kind_of(position: Position) -> str:
    return _ROW_KINDS.get(position.kind, "step")


@dataclass
class Outline:
    run: RunJournal
    names: set[Position]
    end: RunEnd | None

    async def lines(self, positions: Sequence[Position]) -> list[Line]:
        return [line for line in await asyncio.gather(*map(self._line, positions)) if line]

    async def _line(self, position: Position) -> Line | None:
        if (begin := await self.run.get(position.frame.begin, StepBegin)) is None:
            return None
        kind = kind_of(position)
        if kind == "step":
            return await self._step(position, begin)
        if position not in self.names:
            return await self._unfinished(position, kind, begin)
        if kind == "check":
            verdict = await self.run.need(position, Verdict)
            return _outcome(Line(position, kind, "Check", "passed", "completed", verdict.time), verdict)
        if kind == "model":
            reply = await self.run.need(position, ModelCall)
            said = reply.answer.head if reply.answer else "calls " + ", ".join(call.name for call in reply.calls)
            tokens = 0 if reply.reused_from else reply.usage.total_tokens
            line = Line(position, kind, _turn(position, begin), said, "completed", reply.time, reply.ended, tokens)
            return _outcome(line, reply)
        call = await self.run.need(position, ToolCall)
        summary = f"{_arguments(call.arguments.head)} → {shorten(call.output.head, 120)}"
        line = Line(position, kind, call.name, summary, "completed", call.time, call.ended, edited=call.edited)
        return _outcome(line, call)

    async def _step(self, frame: Position, begin: StepBegin) -> Line:
        facts = [
            begin.step.agent or begin.step.role,
            begin.items and count(begin.items, "item"),
            begin.lessons and count(len(begin.lessons), "lesson"),
        ]
        line = Line(
            frame, "step", begin.label, " · ".join(map(str, filter(None, facts))), self._open(frame), begin.time
        )
        if frame.end not in self.names:
            return line
        end = await self.run.need(frame.end, StepEnd)
        reused = bool(end.reused_from)
        return replace(line, status=end.status, ended=end.time, tokens=end.usage.total_tokens, reused=reused)

    async def _unfinished(self, position: Position, kind: str, begin: StepBegin) -> Line:
        first = await self.run.get(position.attempt(0), Attempt) or await self.run.need(position.ask, Ask)
        title, status = _turn(position, begin), self._open(position)
        if kind == "tool":
            reply = await self.run.get(position.parent, ModelCall)
            title = reply.calls[position.number].name if reply else begin.step.tool or "Tool"
        summary = {"waiting": "waits for approval", "running": "under way"}.get(status, "has no result")
        return Line(position, kind, title, summary, status, first.time)

    def _open(self, position: Position) -> str:
        if self.end:
            return "cancelled"
        number = 0
        while position.approval_request(number).decision in self.names:
            number += 1
        return "waiting" if position.approval_request(number).ask in self.names else "running"


def _turn(position: Position, begin: StepBegin) -> str:
    return f"Turn {number:,}" if (number := turn_number(position, begin)) else "Earlier turn"


def _outcome(line: Line, entry: ModelCall | ToolCall | Verdict) -> Line:
    failure: Failure | None = entry.failure
    line = replace(line, reused=bool(entry.reused_from))
    return replace(line, status="failed", summary=f"{failure.type}: {failure.message}") if failure else line


def _arguments(text: str) -> str:
    try:
        values = json.loads(text).values()
    except (ValueError, AttributeError):
        return shorten(text, 40)
    return shorten(", ".join(json.dumps(value, ensure_ascii=False) for value in values), 40)
