"""Everything about one row of a run."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from hardwon import limits
from hardwon.core.messages import ChatMessage
from hardwon.core.position import Kind, Position, in_order
from hardwon.core.records import Decision, Partial, Record, StepBegin, StepEnd
from hardwon.journal import attempts
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import messages_sent, read_many
from hardwon.ui.cache import BackgroundCache
from hardwon.views import outline
from hardwon.views.run_details import turn_number

_FIRST = 3
_LAST = 20
_LONGEST = 2 * limits.HEAD


@dataclass(frozen=True)
class Sent:
    """The two ends of a conversation, numbered. The call's record has all of it."""

    messages: list[tuple[int, ChatMessage, int]]
    """Each with the number of characters that are cut from it."""
    total: int


async def describe(
    run: RunJournal, names: Collection[Position], position: Position, slow: BackgroundCache
) -> dict[str, Any]:
    frame, kind = position.frame, outline.kind_of(position)
    begin = await run.need(frame.begin, StepBegin)
    entry = await (run.get(frame.end, StepEnd) if kind == "step" else run.get(position, Record))
    is_call = kind in ("model", "tool")
    tries = await attempts.history(run, position) if is_call else []
    detail = {
        "position": position,
        "kind": kind,
        "begin": begin,
        "entry": entry,
        "attempts": tries,
        "decision": await run.get(position.decision, Decision) if position.can_be_asked else None,
        "fork": await _fork_point(run, frame, position if is_call else None),
    }
    if kind != "model":
        return detail
    if entry is None:
        return detail | {"so_far": await _so_far(run, names, position.attempt(len(tries) - 1))}
    # A reused call is rebuilt from the run that made it, which may be erased at any time.
    final = not getattr(entry, "reused_from", None)
    return detail | {
        "sent": await slow.get(("sent", run.execution, position), lambda: _sent(run, position), final=final)
    }


async def _sent(run: RunJournal, position: Position) -> Sent:
    messages = await messages_sent(run, position.frame, position.turn)
    shown = [
        (number, message | {"content": content[:_LONGEST]}, max(0, len(content) - _LONGEST))
        for number, message in enumerate(messages, 1)
        if number <= _FIRST or number > len(messages) - _LAST
        for content in [message["content"] or ""]
    ]
    return Sent(shown, len(messages))


async def _so_far(run: RunJournal, names: Collection[Position], attempt: Position) -> str:
    """Return what a model has written of an answer that it is streaming."""
    parts = in_order(name for name in names if name.kind is Kind.PARTIAL and name.parent == attempt)
    text = ""
    for part in (await read_many(run, parts)).values():
        if isinstance(part, Partial):
            text = text[: part.offset] + part.text
    return text


async def _fork_point(run: RunJournal, frame: Position, call: Position | None) -> dict[str, str | int]:
    """A fork starts at a step of the run's own chain, or at one of that step's turns."""
    top = await run.need(frame.top_step.begin, StepBegin)
    point: dict[str, str | int] = {"step": top.step.name}
    if call and frame.is_top_step and (turn := turn_number(call, top)):
        point |= {"turn": turn} if call.kind is Kind.MODEL_CALL else {"turn": turn, "call": call.number + 1}
    return point
