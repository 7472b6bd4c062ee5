"""A run as rows, of which a page reads only its own. The names in the journal are enough to order them."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from hardwon.core import ids
from hardwon.core.records import Ask, Attempt, Failure, ModelCall, RunEnd, StepBegin, StepEnd, ToolCall, Verdict
from hardwon.journal.journal import RunJournal
from hardwon.util.formatting import count
from hardwon.util.text import shorten
from hardwon.views.run_details import turn_number

_RANKS = {"s": 0, "i": 0, "t": 1, "c": 2}


@dataclass(frozen=True)
class Line:
    position: str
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
        frame = ids.owner(self.position) or ""
        return len(ids.ancestors(frame)) + (self.kind != "step")


def positions(names: Collection[str]) -> list[str]:
    """Return the steps, the calls (finished or not) and the checks, in the order in which they read best."""
    found = set()
    for name in names:
        stem, _, last = name.rpartition(".")
        if last in ("begin", "a0", "ask"):
            found.add(ids.asked_about(stem))
        elif last == "verdict" or (last[0] in "tc" and last[1:].isdigit()):
            found.add(name)
    return sorted((at for at in found if ids.is_position(at.removesuffix(".verdict"))), key=_place)


def kind_of(position: str) -> str:
    return {"t": "model", "c": "tool", "v": "check"}.get(position.rpartition(".")[2][0], "step")


def _place(position: str) -> list[int]:
    """A review follows its turn, and a chain that is called lies under its call."""
    key: list[int] = []
    for part in position.split("."):
        match part[0]:
            case "v":
                key += (4, 0)
            case "r":
                key += (1, int(part[1:]), 3, 0)
            case "k":
                key += (2, int(part[1:]), 0, 0)
            case letter:
                key += (_RANKS[letter], int(part[1:]))
    return key


@dataclass
class Outline:
    run: RunJournal
    names: set[str]
    end: RunEnd | None

    async def lines(self, positions: Sequence[str]) -> list[Line]:
        return [line for line in await asyncio.gather(*map(self._line, positions)) if line]

    async def _line(self, position: str) -> Line | None:
        if (begin := await self.run.get(ids.begin(ids.owner(position) or ""), StepBegin)) is None:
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

    async def _step(self, frame: str, begin: StepBegin) -> Line:
        facts = [
            begin.step.agent or begin.step.role,
            begin.items and count(begin.items, "item"),
            begin.lessons and count(len(begin.lessons), "lesson"),
        ]
        line = Line(
            frame, "step", begin.label, " · ".join(map(str, filter(None, facts))), self._open(frame), begin.time
        )
        if ids.end(frame) not in self.names:
            return line
        end = await self.run.need(ids.end(frame), StepEnd)
        reused = bool(end.reused_from)
        return replace(line, status=end.status, ended=end.time, tokens=end.usage.total_tokens, reused=reused)

    async def _unfinished(self, position: str, kind: str, begin: StepBegin) -> Line:
        first = await self.run.get(ids.attempt(position, 0), Attempt) or await self.run.need(ids.ask(position), Ask)
        title, status = _turn(position, begin), self._open(position)
        if kind == "tool":
            turn, _, index = position.rpartition(".c")
            reply = await self.run.get(turn, ModelCall)
            title = reply.calls[int(index)].name if reply else begin.step.tool or "Tool"
        summary = {"waiting": "waits for approval", "running": "under way"}.get(status, "has no result")
        return Line(position, kind, title, summary, status, first.time)

    def _open(self, position: str) -> str:
        if self.end:
            return "cancelled"
        number = 0
        while ids.decision(ids.approval_request(position, number)) in self.names:
            number += 1
        return "waiting" if ids.ask(ids.approval_request(position, number)) in self.names else "running"


def _turn(position: str, begin: StepBegin) -> str:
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
