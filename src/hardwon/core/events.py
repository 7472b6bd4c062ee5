"""The events that report a run's progress, and how each journal entry is turned into events."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from hardwon.core.messages import described_files
from hardwon.core.position import Position
from hardwon.core.records import (
    Ask,
    AttemptError,
    Decision,
    Failure,
    ModelCall,
    Partial,
    Record,
    StepBegin,
    StepEnd,
    ToolCall,
    Verdict,
)
from hardwon.util.text import shorten

RUN_ENDED = "run_ended"
_EXCERPT = 500
_DECIDED = {"approval": "approval_decided", "question": "question_answered", "event": "event_received"}

EventFields = dict[str, Any]
"""An event as the journal stores it: the fields of `Event` without the id."""


@dataclass(frozen=True)
class Event:
    """One thing that happened in a run. docs/running.md lists the types and their data."""

    id: int
    """The event's number in its run, counted from 1. Every process that reads the run sees the same number."""
    type: str
    time: str
    step: str | None = None
    position: str | None = None
    """The step's position, which distinguishes two steps that have the same name."""
    text: str = ""
    data: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def extend_stream(text: str, piece: Partial) -> str | None:
    """Return a streamed answer with one more piece, or None if the piece does not follow on from `text`.

    A piece at offset 0 starts the answer afresh.
    """
    if piece.offset == 0:
        return piece.text
    return text + piece.text if piece.offset == len(text) else None


@dataclass
class EventBuilder:
    """Turns journal entries into events.

    `shown` holds the text that has been sent for each step, so that `text` and `discard` events add up to its answer.
    """

    shown: dict[str, str] = field(default_factory=dict)

    def apply(self, event: EventFields) -> None:
        """Update `shown` with an event that has been sent."""
        if event["type"] == "text":
            self.shown[event["position"]] = self.shown.get(event["position"], "") + event["text"]
        elif event["type"] in ("discard", "step_ended"):
            self.shown.pop(event["position"], None)

    def build(self, begin: StepBegin, position: Position, entry: Record, answer: str | None) -> Iterator[EventFields]:
        """Yield the events for one entry of a step. If the entry is a model call, `answer` is its whole answer."""
        shown = self.shown.get(position.frame, "")
        final = {"final": begin.final}
        if shown and _voids_text(entry, shown, answer):
            yield {"type": "discard", "data": final}
            shown = ""
        match entry:
            case StepBegin():
                step = {"shape": entry.step.shape, "reused": bool(entry.reused_from)}
                yield {"type": "step_started", "data": step | described_files(entry.files)}
            case StepEnd():
                yield {"type": "step_ended", "data": {"status": entry.status, "error": _error(entry.failure)}}
            case Partial():
                if extend_stream(shown, entry) is not None:
                    yield {"type": "text", "text": entry.text, "data": final}
            case AttemptError():
                yield {"type": "retry", "data": {"error": _error(entry.failure)}}
            case ModelCall():
                if rest := (answer or "").removeprefix(shown):
                    yield {"type": "text", "text": rest, "data": final}
                data = {"model": entry.model, "tools": [call.name for call in entry.calls], **entry.usage.model_dump()}
                yield {"type": "model_call", "data": data | {"notes": entry.notes, "error": _error(entry.failure)}}
            case ToolCall():
                texts = {name: shorten(getattr(entry, name).head, _EXCERPT) for name in ("arguments", "output")}
                data = {"tool": entry.name, **texts, **described_files(entry.files), "error": _error(entry.failure)}
                yield {"type": "tool_call", "data": data}
            case Verdict():
                yield {"type": "review", "data": {"passed": not entry.failure, "error": _error(entry.failure)}}
            case Ask() if entry.wants != "approval":
                asked = {"question": entry.question.head} if entry.question else {"event": entry.event}
                data = {"call": position.parent, **asked, "schema": entry.value_schema, "warning": entry.warning}
                yield {"type": "question_asked" if entry.question else "event_awaited", "data": data}
            case Ask():
                data = {"call": position.parent, "tool": entry.tool, "arguments": entry.arguments.head}
                yield {
                    "type": "approval_requested",
                    "data": data | {"warning": entry.warning, "in_doubt": entry.in_doubt},
                }
            case Decision():
                data = entry.model_dump(include={"status", "by", "reason"})
                given = {"value": entry.value, "arguments": entry.arguments}
                data |= {key: text.head for key, text in given.items() if text}
                yield {"type": _DECIDED[entry.wants], "data": {"call": position.parent, **data}}


def _voids_text(entry: Record, shown: str, answer: str | None) -> bool:
    """Return whether an entry means that the text sent so far is not the start of the step's answer."""
    match entry:
        case StepEnd():
            return entry.status != "completed"
        case Partial():
            return entry.offset == 0
        case ModelCall():
            return answer is None or not answer.startswith(shown)
        case Verdict():
            return entry.failure is not None
    return isinstance(entry, AttemptError)


def _error(failure: Failure | None) -> dict[str, str] | None:
    return {"type": failure.type, "message": shorten(failure.message, _EXCERPT)} if failure else None
