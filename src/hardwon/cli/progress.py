"""Prints a foreground run's progress: a line on stderr for each journal entry, and the answer as it streams."""

from __future__ import annotations

import asyncio
import sys
from typing import TextIO

from hardwon.cli.output import note, stdout
from hardwon.core.events import extend_stream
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
from hardwon.tools.builtin import ask_user
from hardwon.util.formatting import count, dollars, duration
from hardwon.util.text import printable, shorten
from hardwon.views.outline import learnt


class Progress:
    """Listens to a run's journal and prints what happens.

    The answer streams to stdout only if that is a terminal, and otherwise to stderr. Streamed text may turn out not to
    be the answer, and a pipe or a file could not take it back.
    """

    def __init__(self, *, stream: bool, brief: bool = False) -> None:
        """With `brief`, the only lines are those of tool calls and of delays."""
        self._brief = brief
        self._screen: TextIO | None = None
        if stream:
            self._screen = stdout() if stdout().isatty() else sys.stderr
        self._on_stdout = self._screen is stdout()
        self.asked = asyncio.Event()
        self._written = ""
        self._streaming_call: str | None = None
        """The model call whose answer is streaming. Progress lines are held back until it ends."""
        self._held: list[str] = []
        self._labels: dict[str, str] = {}
        self._skipped: set[str] = set()

    def has_printed(self, answer: str) -> bool:
        """Return whether exactly this answer has already been streamed to stdout."""
        return self._on_stdout and bool(answer) and self._written == answer

    def report(self, execution: str, position: Position, entry: Record) -> None:
        """Print what a newly written entry says. This is the journal's listener."""
        if isinstance(entry, Ask):
            self.asked.set()
        if isinstance(entry, Partial):
            return self._stream(position.subject, entry)
        if self._streaming_call and (
            position == self._streaming_call
            or isinstance(entry, RunEnd)
            or _failed_call(position, entry) == self._streaming_call
        ):
            self._end_stream(is_answer=isinstance(entry, ModelCall) and entry.answer is not None)
        line = self._line(position, entry)
        if line and (not self._brief or _is_shown_in_brief(entry)):
            self._held.append(line)
        while self._held and not self._streaming_call:
            note(self._held.pop(0))
        return None

    def _stream(self, call: str, part: Partial) -> None:
        if self._screen and part.final:
            if part.offset == 0:
                self._end_stream(is_answer=False)
                self._streaming_call, self._written = call, ""
            if call == self._streaming_call and (text := extend_stream(self._written, part)) is not None:
                self._written = text
                print(printable(part.text), end="", file=self._screen, flush=True)

    def _end_stream(self, *, is_answer: bool) -> None:
        if self._streaming_call:
            print(file=self._screen, flush=True)
            if not is_answer:
                note("  (the text above is not the answer)")
                self._written = ""
        self._streaming_call = None

    def _line(self, position: Position, entry: Record) -> str | None:
        frame = position.frame
        if isinstance(entry, StepBegin) and not entry.reused_from:
            self._labels[frame] = entry.label
        label = self._labels.pop(frame, None) if isinstance(entry, StepEnd) else self._labels.get(frame)
        # While several steps run at once, each line starts with the name of its step.
        prefix = f"{shorten(label, 40)}: " if label and len(self._labels) > 1 else ""
        if getattr(entry, "reused_from", None):
            return f"step {entry.label} (reused)" if isinstance(entry, StepBegin) and frame.is_top_step else None
        match entry:
            case StepEnd() if label is None and entry.status == "skipped":  # a skipped step writes its end first
                self._skipped.add(frame)
            case StepBegin() if frame in self._skipped:
                self._skipped.remove(frame)
                return f"step {self._labels.pop(frame)} (skipped)"
            case StepBegin():
                if entry.step.sleep:
                    return f"step {entry.label} (sleeps for {duration(round(entry.step.sleep * 1000))})"
                lessons = f" (with {' and '.join(given)})" if (given := learnt(entry)) else ""
                return f"step {entry.label}{lessons}" + (f" ({count(entry.items, 'item')})" if entry.items else "")
            case ModelCall() | ToolCall():
                return "\n".join(f"  {prefix}{line}" for line in (*call_notes(entry), describe_call(entry)))
            case Verdict() | Decision():
                return f"  {prefix}{describe_note(entry)}"
            case AttemptError():
                return f"  {prefix}waiting to try again: {shorten(entry.failure.message, 200)}"
            case RunEnd():
                cost = f", {dollars(entry.usage.cost)}" if entry.usage.cost else ""
                return f"{entry.status}, {count(entry.usage.total_tokens, 'token')}{cost}"
        return None


def describe_call(call: ModelCall | ToolCall) -> str:
    """Return one line with a call, its outcome, and its time and tokens."""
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
    """Return one line with a check's verdict or the answer to a request."""
    if isinstance(entry, Decision):
        given = entry.value or entry.arguments
        return shorten(entry.said, 200) + (f" → {shorten(given.head, 100)}" if given else "")
    return f"check → rejected: {shorten(entry.failure.message, 160)}" if entry.failure else "check → passed"


def _is_shown_in_brief(entry: Record) -> bool:
    """Return whether an entry is a delay, or a tool call other than a question, which the user has just answered."""
    return isinstance(entry, AttemptError) or (isinstance(entry, ToolCall) and entry.name != ask_user.name)


def _failed_call(position: Position, entry: Record) -> str | None:
    return position.subject if isinstance(entry, AttemptError) else None
