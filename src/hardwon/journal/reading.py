"""Views of a run's journal: a step's conversation, and the whole run as a tree."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from hardwon.core import ids
from hardwon.core.conversation import Conversation, Exchange
from hardwon.core.records import Message, ModelCall, Record, RunEnd, RunStart, StepBegin, StepEnd, ToolCall
from hardwon.journal.journal import RunJournal

_READS_AT_ONCE = 32


@dataclass
class StepTree:
    frame: str
    begin: StepBegin
    end: StepEnd | None
    calls: dict[str, ModelCall | ToolCall] = field(default_factory=dict)


@dataclass
class RunTree:
    """A run, or the part of it that some positions touch."""

    start: RunStart
    end: RunEnd | None
    steps: list[StepTree]


async def read_tree(run: RunJournal, positions: Sequence[str] | None = None) -> RunTree | None:
    """Return None for a run that has not started or was erased."""
    if (start := await run.get(ids.RUN_START, RunStart, fresh=True)) is None:
        return None
    # The end is read first: if it is there, the listing that follows is complete.
    end = await run.get(ids.RUN_END, RunEnd) if positions is None or ids.RUN_END in positions else None
    listed = sorted(await run.positions() if positions is None else positions, key=ids.in_order)
    calls = {position: call[0] for position in listed if (call := ids.split_call(position))}
    bounds = [position.rpartition(".")[0] for position in listed if position.endswith((".begin", ".end"))]
    steps: dict[str, StepTree] = {}
    for frame in sorted({*bounds, *calls.values()}, key=ids.in_order):
        if begin := await run.get(ids.begin(frame), StepBegin):
            ended = await run.get(ids.end(frame), StepEnd) if ids.end(frame) in listed else None
            steps[frame] = StepTree(frame, begin, ended)
    for position, entry in (await read_many(run, list(calls))).items():
        if isinstance(entry, ModelCall | ToolCall) and calls[position] in steps:
            steps[calls[position]].calls[position] = entry
    return RunTree(start, end, list(steps.values()))


async def read_many(run: RunJournal, positions: Sequence[str]) -> dict[str, Record]:
    entries: dict[str, Record] = {}
    remaining = iter(positions)
    while batch := list(islice(remaining, _READS_AT_ONCE)):
        found = await asyncio.gather(*(run.get(position, Record) for position in batch))
        entries |= {position: entry for position, entry in zip(batch, found, strict=True) if entry}
    return entries


async def read_exchange(run: RunJournal, frame: str, turn: int) -> Exchange:
    reply = await run.need(ids.model_call(frame, turn), ModelCall)
    results = [await run.need(ids.tool_call(frame, turn, index), ToolCall) for index in range(len(reply.calls))]
    return Exchange(turn, reply, results)


async def read_conversation(run: RunJournal, frame: str, turn: int) -> Conversation:
    """Return what is left, after earlier compactions, of the conversation before a turn."""
    begin = await run.need(ids.begin(frame), StepBegin)
    first = (await run.need(ids.model_call(frame, turn - 1), ModelCall)).view.first_turn if turn else 0
    exchanges = [await read_exchange(run, frame, earlier) for earlier in range(first, turn)]
    return Conversation(begin, await run.text(begin.task), exchanges)


async def messages_sent(run: RunJournal, frame: str, turn: int) -> list[Message]:
    call = await run.need(ids.model_call(frame, turn), ModelCall)
    return (await read_conversation(run, frame, turn)).messages(call.view)
