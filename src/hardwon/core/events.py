"""A run's progress as events, each told from an entry of its journal."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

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
_GLIMPSE = 500

Told = dict[str, Any]


@dataclass(frozen=True)
class Event:
    id: int
    """Counts from 1, and is the same in every process."""
    type: str
    time: str
    step: str | None = None
    position: str | None = None
    """The step's frame, which tells two steps of one name apart."""
    text: str = ""
    data: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_json(self) -> str:
        return json.dumps(asdict(self))


@dataclass
class EventBuilder:
    """Knows how much of each step's answer has been told, so that `text` and `discard` events add up to it."""

    shown: dict[str, str] = field(default_factory=dict)

    def hear(self, event: Told) -> None:
        if event["type"] == "text":
            self.shown[event["position"]] = self.shown.get(event["position"], "") + event["text"]
        elif event["type"] in ("discard", "step_ended"):
            self.shown.pop(event["position"], None)

    def tell(
        self, frame: Position, begin: StepBegin, position: Position, entry: Record, answer: str | None
    ) -> Iterator[Told]:
        """`answer` is the whole of a model call's answer."""
        shown, final = self.shown.get(frame, ""), {"final": begin.final}
        discard = [{"type": "discard", "data": final}] if shown else []
        match entry:
            case StepBegin():
                yield {"type": "step_started", "data": {"shape": entry.step.shape, "reused": bool(entry.reused_from)}}
            case StepEnd():
                yield from discard if entry.status != "completed" else ()
                yield {"type": "step_ended", "data": {"status": entry.status, "error": _error(entry.failure)}}
            case Partial():
                yield from discard if entry.offset == 0 else ()
                if entry.offset in (0, len(shown)):
                    yield {"type": "text", "text": entry.text, "data": final}
            case AttemptError():
                yield from discard
                yield {"type": "retry", "data": {"error": _error(entry.failure)}}
            case ModelCall():
                goes_on = answer is not None and answer.startswith(shown)
                yield from () if goes_on else discard
                if rest := (answer or "")[len(shown) if goes_on else 0 :]:
                    yield {"type": "text", "text": rest, "data": final}
                facts = {"model": entry.model, "tools": [call.name for call in entry.calls], **entry.usage.model_dump()}
                yield {"type": "model_call", "data": facts | {"notes": entry.notes, "error": _error(entry.failure)}}
            case ToolCall():
                texts = {name: shorten(getattr(entry, name).head, _GLIMPSE) for name in ("arguments", "output")}
                yield {"type": "tool_call", "data": {"tool": entry.name, **texts, "error": _error(entry.failure)}}
            case Verdict():
                yield from discard if entry.failure else ()
                yield {"type": "review", "data": {"passed": not entry.failure, "error": _error(entry.failure)}}
            case Ask():
                facts = {"call": position.parent, "tool": entry.tool, "arguments": entry.arguments.head}
                yield {"type": "approval_requested", "data": facts}
            case Decision():
                facts = entry.model_dump(include={"status", "by", "reason"})
                yield {"type": "approval_decided", "data": {"call": position.parent, **facts}}


def _error(failure: Failure | None) -> dict[str, str] | None:
    return {"type": failure.type, "message": shorten(failure.message, _GLIMPSE)} if failure else None
