"""Starting a run from a copy of part of another's journal."""

from __future__ import annotations

import time

from hardwon.core import ids
from hardwon.core.records import CANCELLED, ModelCall, Record, StepBegin, StepEnd, Text, ToolCall, Usage
from hardwon.journal.journal import RunJournal
from hardwon.journal.reading import StepTree, read_tree


async def copy_good_turns(origin: RunJournal, target: RunJournal) -> None:
    """Copy the finished steps, and the unfinished one up to its last usable reply."""
    tree = await read_tree(origin)
    for step in tree.steps if tree else ():
        if step.end and step.end.status == "completed":
            await _copy_step(origin, target, step, step.end.turns)
            await _copy(origin, target, ids.end(step.frame), step.end.model_copy(update={"usage": Usage()}))
            continue
        replies = [call for call in step.calls.values() if isinstance(call, ModelCall)]
        good = max((turn + 1 for turn, reply in enumerate(replies) if not reply.failure), default=0)
        if good:
            await _copy_step(origin, target, step, good)
    for position in await origin.positions():
        if position.startswith(ids.unknown_outcome("")):
            await _copy_as_is(origin, target, position)


async def copy_text(origin: RunJournal, target: RunJournal, text: Text) -> Text:
    return await target.keep(await origin.text(text))


async def _copy_step(origin: RunJournal, target: RunJournal, step: StepTree, turns: int) -> None:
    await _copy(origin, target, ids.begin(step.frame), step.begin.model_copy(update={"first_turn": turns}))
    for position, call in step.calls.items():
        if call.failure and call.failure.type == CANCELLED:
            # It has no result, but it must not look unstarted.
            await _copy_as_is(origin, target, ids.attempt(position, 0))
        elif (where := ids.split_call(position)) and where[1] < turns:
            await _copy(origin, target, position, call)


async def _copy(
    origin: RunJournal, target: RunJournal, position: str, entry: StepBegin | StepEnd | ModelCall | ToolCall
) -> None:
    now = time.time()
    texts = {name: await copy_text(origin, target, value) for name, value in entry if isinstance(value, Text)}
    times = {name: now for name in ("time", "ended") if hasattr(entry, name)}
    changes = {**texts, **times, "reused_from": entry.reused_from or origin.execution}
    await target.claim(position, entry.model_copy(update=changes))


async def _copy_as_is(origin: RunJournal, target: RunJournal, position: str) -> None:
    await target.claim(position, await origin.need(position, Record))
