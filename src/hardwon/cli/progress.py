"""What a foreground run shows as it goes: a line on stderr for each entry, and the answer as it is written."""

from __future__ import annotations

import asyncio
import sys
from typing import TextIO

from hardwon.cli.output import note, stdout
from hardwon.core.position import Position
from hardwon.core.records import (
    Ask,
    AttemptError,
    Decision,
    ModelCall,
    Partial,
    Record,
    RunEnd,
    StepBegin,
    StepEnd,
    ToolCall,
    Verdict,
)
from hardwon.core.result import milliseconds
from hardwon.util.formatting import count, dollars, duration
from hardwon.util.text import printable, shorten


class Progress:
    """Text that was streamed cannot be taken back, so a stdout that is not a terminal gets only the result."""

    def __init__(self, *, stream: bool) -> None:
        self._screen: TextIO | None = (stdout() if stdout().isatty() else sys.stderr) if stream else None
        self._on_stdout = self._screen is stdout()
        self.asked = asyncio.Event()
        self._written = ""
        self._writer: str | None = None
        """The call whose answer is on its way. Lines wait until it is over."""
        self._held: list[str] = []
        self._labels: dict[str, str] = {}
        self._skipped: set[str] = set()

    def has_printed(self, answer: str) -> bool:
        return self._on_stdout and bool(answer) and self._written == answer

    def report(self, execution: str, position: Position, entry: Record) -> None:
        if isinstance(entry, Ask):
            self.asked.set()
        if isinstance(entry, Partial):
            return self._stream(position.subject, entry)
        if self._writer and (
            position == self._writer or isinstance(entry, RunEnd) or _failed(position, entry) == self._writer
        ):
            self._close(kept=isinstance(entry, ModelCall) and entry.answer is not None)
        if line := self._line(position, entry):
            self._held.append(line)
        while self._held and not self._writer:
            note(self._held.pop(0))
        return None

    def _stream(self, call: str, part: Partial) -> None:
        if self._screen and part.final:
            if part.offset == 0:
                self._close(kept=False)
                self._writer, self._written = call, ""
            if call == self._writer:
                self._written += part.text
                print(printable(part.text), end="", file=self._screen, flush=True)

    def _close(self, *, kept: bool) -> None:
        if self._writer:
            print(file=self._screen, flush=True)
            if not kept:
                note("  (the text above is not the answer)")
                self._written = ""
        self._writer = None

    def _line(self, position: Position, entry: Record) -> str | None:
        frame = position.frame
        if isinstance(entry, StepBegin) and not entry.reused_from:
            self._labels[frame] = entry.label
        label = self._labels.pop(frame, None) if isinstance(entry, StepEnd) else self._labels.get(frame)
        # Lines of steps that run at once say whose they are.
        whose = f"{shorten(label, 40)}: " if label and len(self._labels) > 1 else ""
        if getattr(entry, "reused_from", None):
            return f"step {entry.label} (reused)" if isinstance(entry, StepBegin) and frame.is_top_step else None
        match entry:
            case StepEnd() if label is None and entry.status == "skipped":  # a skipped step's end comes first
                self._skipped.add(frame)
            case StepBegin() if frame in self._skipped:
                self._skipped.remove(frame)
                return f"step {self._labels.pop(frame)} (skipped)"
            case StepBegin():
                lessons = f" (with {count(len(entry.lessons), 'lesson')})" if entry.lessons else ""
                return f"step {entry.label}{lessons}" + (f" ({count(entry.items, 'item')})" if entry.items else "")
            case ModelCall() | ToolCall():
                return "\n".join(f"  {whose}{line}" for line in (*call_notes(entry), describe_call(entry)))
            case Verdict() | Decision():
                return f"  {whose}{describe_note(entry)}"
            case AttemptError():
                return f"  {whose}waiting to try again: {shorten(entry.failure.message, 200)}"
            case RunEnd():
                cost = f", {dollars(entry.usage.cost)}" if entry.usage.cost else ""
                return f"{entry.status}, {count(entry.usage.total_tokens, 'token')}{cost}"
        return None


def describe_call(call: ModelCall | ToolCall) -> str:
    cost = duration(milliseconds(call.time, call.ended))
    if isinstance(call, ModelCall):
        what, outcome = f"model {call.model}", "answer" if call.answer else ", ".join(c.name for c in call.calls)
        cost += f", {call.usage.input_tokens:,} + {call.usage.output_tokens:,} tokens"
        cost += f", {call.usage.cached_tokens:,} cached" if call.usage.cached_tokens else ""
    else:
        what, outcome = f"{call.name} {shorten(call.arguments.head, 60)}", call.output.head
    if call.failure:
        outcome = f"{call.failure.type}: {call.failure.message}"
    outcome = shorten(outcome, 120 if call.failure else 60)
    reused = "edited" if isinstance(call, ToolCall) and call.edited else "reused"
    return f"{shorten(what, 130)} → {outcome} ({reused if call.reused_from else cost})"


def call_notes(call: ModelCall | ToolCall) -> list[str]:
    return [f"note: {shorten(text, 500)}" for text in call.notes] if isinstance(call, ModelCall) else []


def describe_note(entry: Verdict | Decision) -> str:
    if isinstance(entry, Decision):
        return shorten(entry.said, 200)
    return f"check → rejected: {shorten(entry.failure.message, 160)}" if entry.failure else "check → passed"


def _failed(position: Position, entry: Record) -> str | None:
    return position.subject if isinstance(entry, AttemptError) else None
