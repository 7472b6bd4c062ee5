"""Gathers what the detail panel of a run's page shows about the selected row."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from hardwon import limits
from hardwon.core.events import extend_stream
from hardwon.core.messages import ChatMessage
from hardwon.core.position import RUN_START, Kind, Position, in_order
from hardwon.core.records import ModelCall, Partial, Record, RunStart, StepBegin, StepEnd
from hardwon.journal import attempts
from hardwon.journal.conversations import messages_of_attempt, messages_sent
from hardwon.journal.counting import turn_number
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import read_decisions, read_many
from hardwon.ui.cache import BackgroundCache
from hardwon.views import outline

_FIRST_MESSAGES = 3
_LAST_MESSAGES = 20
_LONGEST = 2 * limits.HEAD
"""The characters that are shown of one message."""


@dataclass(frozen=True)
class Sent:
    """The first and last messages that a model call was sent. The call's JSON record has all of them."""

    messages: list[tuple[int, ChatMessage, int]]
    """Each message's number, the message, and how many characters were cut from it."""
    total: int


async def describe(
    run: RunJournal, start: RunStart, stored: Collection[Position], position: Position, cache: BackgroundCache
) -> dict[str, Any]:
    """Return the values for the template `detail.html`."""
    frame, kind = position.frame, outline.kind_of(position)
    begin = await run.need(frame.begin, StepBegin)
    entry = await (run.get(frame.end, StepEnd) if kind == "step" else run.get(position, Record))
    is_call = kind in ("model", "tool")
    tries = await attempts.history(run, position) if is_call else []
    decisions = list((await read_decisions(run, position)).values()) if position.can_be_asked else []
    detail: dict[str, Any] = {
        "position": position,
        "kind": kind,
        "begin": begin,
        "entry": entry,
        "attempts": tries,
        "decision": decisions[-1] if decisions else None,
        "fork": await fork_point(run, frame, position if is_call else None),
    }
    if kind == "tool" and entry is None:
        return detail | {"arguments": await outline.pending_arguments(run, position, begin)}
    if kind != "model":
        return detail
    if not isinstance(entry, ModelCall):
        detail["so_far"] = await _streamed_text(run, stored, position.attempt(len(tries) - 1))
        if view := tries[-1][0].view:
            rebuild = partial(messages_of_attempt, run, frame, position.turn, view)
            key = "attempted", run.execution, position, view.model_dump_json()
            detail["sent"] = await cache.get(key, partial(_sent, rebuild), final=True, version=start.redactions)
        return detail
    # A reused call's messages are rebuilt from the run that made it, and that run can be redacted or erased too.
    origin = (
        await run.journal.run(entry.reused_from).get(RUN_START, RunStart, fresh=True) if entry.reused_from else None
    )
    version = start.redactions, origin.redactions if origin else None
    rebuilt = partial(_sent, partial(messages_sent, run, frame, position.turn))
    sent = await cache.get(("sent", run.execution, position), rebuilt, final=True, version=version)
    return detail | {"sent": sent}


async def _sent(rebuild: Callable[[], Awaitable[list[ChatMessage]]]) -> Sent:
    """Rebuild the messages of a model call, and keep the first and last few, shortened."""
    messages = await rebuild()
    shown = []
    for number, message in enumerate(messages, 1):
        if number <= _FIRST_MESSAGES or number > len(messages) - _LAST_MESSAGES:
            content = message["content"] or ""
            shown.append((number, message | {"content": content[:_LONGEST]}, max(0, len(content) - _LONGEST)))
    return Sent(shown, len(messages))


async def _streamed_text(run: RunJournal, stored: Collection[Position], attempt: Position) -> str:
    """Return what a model has written of an answer that it is streaming."""
    parts = in_order(name for name in stored if name.kind is Kind.PARTIAL and name.parent == attempt)
    text = ""
    for part in (await read_many(run, parts)).values():
        if isinstance(part, Partial):
            text = extend_stream(text, part) or text
    return text


async def fork_point(run: RunJournal, frame: Position, call: Position | None) -> dict[str, str | int]:
    """Return the query of the "Fork from here" link. A fork starts at a top-level step or call, or at a turn."""
    outer = next((above for above in (frame, *frame.ancestors) if above.is_top_call), frame.top_step)
    top = await run.need(outer.begin, StepBegin)
    point: dict[str, str | int] = {"step": top.label}
    if call and frame == outer and (turn := turn_number(call, top)):
        point["turn"] = turn
        if call.kind is Kind.TOOL_CALL:
            point["call"] = call.number + 1
    return point
