"""Views of a run's journal: a step's conversation, and the whole run as a tree."""

from __future__ import annotations

import asyncio
import re
import string
from collections.abc import AsyncIterator, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from hardwon.agent.conversation import Conversation, Exchange
from hardwon.core import ids
from hardwon.core.records import (
    Ask,
    CallRequest,
    Decision,
    Message,
    ModelCall,
    Record,
    RunEnd,
    RunStart,
    StepBegin,
    StepEnd,
    Text,
    ToolCall,
    Usage,
    Verdict,
)
from hardwon.journal.journal import Journal, JournalDamaged, RunJournal

_READS_AT_ONCE = 32
_IN_TREE = re.compile(r"s\d.*\.(begin|end|[tc]\d+|verdict|ask|decision)")
_KINDS: dict[str, type[Record]] = {
    "begin": StepBegin,
    "end": StepEnd,
    "t": ModelCall,
    "c": ToolCall,
    "verdict": Verdict,
    "ask": Ask,
    "decision": Decision,
}
"""What the last part of a position says of its entry."""


@dataclass
class StepTree:
    frame: str
    begin: StepBegin
    end: StepEnd | None
    calls: dict[str, ModelCall | ToolCall] = field(default_factory=dict)
    notes: dict[str, Verdict | Ask | Decision] = field(default_factory=dict)

    def within(self, start: RunStart) -> RunStart:
        """Return the run as this step knows it: a sub-chain has a request, and may have a scope, of its own."""
        if self.begin.topic is None:
            return start
        return start.model_copy(update={"scope": self.begin.scope, "request": Text(head=self.begin.topic)})


@dataclass
class RunTree:
    """A run, or the part of it that some positions touch."""

    start: RunStart
    end: RunEnd | None
    steps: list[StepTree]
    """Every frame, each before those that lie under it."""

    def children(self) -> dict[str, list[StepTree]]:
        below: dict[str, list[StepTree]] = {}
        for step in self.steps:
            below.setdefault(ids.split_frame(step.frame)[0], []).append(step)
        return below

    def usage(self) -> dict[str, Usage]:
        """Return what each frame has paid for so far, with all under it. The whole run is the frame ""."""
        parts: dict[str, list[Usage]] = {"": []}
        for step in self.steps:
            calls = [call for call in step.calls.values() if isinstance(call, ModelCall) and not call.reused_from]
            own = step.end.usage if step.end else Usage.sum(call.usage for call in calls)
            for frame in (step.frame, *ids.ancestors(step.frame), ""):
                parts.setdefault(frame, []).append(own)
        return {frame: Usage.sum(usages) for frame, usages in parts.items()}


async def read_tree(run: RunJournal, positions: Sequence[str] | None = None) -> RunTree | None:
    """Return None for a run that has not started or was erased. A whole tree that lacks a part is JournalDamaged."""
    if (start := await run.get(ids.RUN_START, RunStart, fresh=True)) is None:
        return None
    # The end is read first: if it is there, the listing that follows is complete.
    end = await run.get(ids.RUN_END, RunEnd) if positions is None or ids.RUN_END in positions else None
    listed = {name for name in (await run.names() if positions is None else positions) if _IN_TREE.fullmatch(name)}
    # A call is shown with the answer to its request for approval, which may have come long before.
    listed |= {ids.decision(name) for name in listed if positions is not None and name.rpartition(".")[2][0] == "c"}
    listed |= {
        ids.decision(name.removesuffix(".end")) for name in listed if positions is not None and name.endswith(".end")
    }
    frames = {ids.owner(name) or "" for name in listed}
    frames |= {above for frame in frames for above in ids.ancestors(frame)}
    entries = await read_many(run, sorted(listed | set(map(ids.begin, frames)), key=ids.in_order))
    for position, entry in entries.items():
        if not isinstance(entry, kind := _KINDS[position.rpartition(".")[2].rstrip(string.digits)]):
            await run.need(position, kind)
    steps = {
        frame: StepTree(frame, begin, None)
        for frame in sorted(frames, key=ids.in_order)
        if isinstance(begin := entries.get(ids.begin(frame)), StepBegin)
    }
    for position, entry in entries.items():
        match steps.get(ids.owner(position) or ""), entry:
            case StepTree() as step, ModelCall() | ToolCall() as call:
                step.calls[position] = call
            case StepTree() as step, Verdict() | Ask() | Decision() as note:
                step.notes[position] = note
            case StepTree() as step, StepEnd() as ended:
                step.end = ended
    tree = RunTree(start, end, list(steps.values()))
    if positions is None:
        try:
            await _verify(run, tree, entries)
        except JournalDamaged:
            if await run.get(ids.RUN_START, RunStart, fresh=True) is None:
                return None  # it was erased meanwhile
            raise
    return tree


async def _verify(run: RunJournal, tree: RunTree, entries: Container[str]) -> None:
    """Check a tree against the counts in its ends, and each step's turns for gaps."""
    for step in tree.steps:
        for position in _implied(tree.start, step):
            if position not in entries:  # the listing of a run under way can miss what was just written
                await run.need(position, Record)
    if tree.end is None:
        return
    for step in tree.steps:
        found = sum(isinstance(call, ToolCall) for call in step.calls.values())
        if step.end and found < step.end.tool_calls:
            problem = f"step {step.frame} made {step.end.tool_calls} tool calls, and {found} are recorded"
            raise JournalDamaged.of(run.execution, problem)
    if (found := sum(step.end is not None for step in tree.steps)) < tree.end.steps:
        raise JournalDamaged.of(run.execution, f"it had {tree.end.steps} steps, and {found} are recorded whole")


def _implied(start: RunStart, step: StepTree) -> Iterator[str]:
    """Yield the positions that were written before those that a step has."""
    frame, spec, end = step.frame, step.begin.step, step.end
    if spec.shape == "agent":
        turns = max([end.turns if end else 0, *(ids.turn_of(position) + 1 for position in step.calls)])
        for turn in range(turns):
            yield ids.model_call(frame, turn)
            if turn < turns - 1 and isinstance(reply := step.calls.get(ids.model_call(frame, turn)), ModelCall):
                yield from (ids.tool_call(frame, turn, index) for index in range(len(reply.calls)))
    elif spec.shape == "tool" and end and end.tool_calls:
        yield ids.tool_call(frame, 0, 0)
    elif spec.shape in ("each", "chain") and end and end.status == "completed":
        below = [ids.item(frame, index) for index in range(step.begin.items)]
        if spec.shape == "chain" and (chain := start.chains.get(str(spec.chain))) and not step.begin.reused_from:
            below = [ids.step(frame, index) for index in range(len(chain.steps))]
        yield from (position for child in below for position in (ids.begin(child), ids.end(child)))


async def read_starts(journal: Journal) -> AsyncIterator[tuple[str, RunStart | None]]:
    """Yield every stored run with its start, or with None if that is missing or damaged."""

    async def read(execution: str) -> tuple[str, RunStart | None]:
        with suppress(JournalDamaged):
            return execution, await journal.run(execution).get(ids.RUN_START, RunStart, fresh=True)
        return execution, None

    remaining = iter(await journal.executions())
    while batch := list(islice(remaining, _READS_AT_ONCE)):
        for found in await asyncio.gather(*map(read, batch)):
            yield found


async def salvage(run: RunJournal) -> tuple[dict[str, Record], list[str]]:
    """Return the entries of a run that can be read, and the positions of those that cannot."""
    entries: dict[str, Record] = {}
    damaged: list[str] = []

    async def read(position: str) -> None:
        try:
            if entry := await run.get(position, Record, fresh=True):
                entries[position] = entry
        except JournalDamaged:
            damaged.append(position)

    remaining = iter(await run.names())
    while batch := list(islice(remaining, _READS_AT_ONCE)):
        await asyncio.gather(*map(read, batch))
    return entries, damaged


async def read_many(run: RunJournal, positions: Sequence[str]) -> dict[str, Record]:
    entries: dict[str, Record] = {}
    remaining = iter(positions)
    while batch := list(islice(remaining, _READS_AT_ONCE)):
        found = await asyncio.gather(*(run.get(position, Record) for position in batch))
        entries |= {position: entry for position, entry in zip(batch, found, strict=True) if entry}
    return entries


async def step_call(run: RunJournal, begin: StepBegin) -> CallRequest:
    """Return the one call of a tool step."""
    return CallRequest(id="step", name=begin.step.tool or "", arguments=await run.value(begin.task))


async def read_exchange(run: RunJournal, frame: str, turn: int) -> Exchange:
    """Return a turn that is over. Every later turn needs it again, so it is cached with its messages."""

    async def read() -> tuple[Exchange, int]:
        reply = await run.need(ids.model_call(frame, turn), ModelCall)
        results = [await run.need(ids.tool_call(frame, turn, index), ToolCall) for index in range(len(reply.calls))]
        verdict = await run.get(ids.verdict(frame, turn), Verdict) if reply.answer else None
        asked = (await run.need(ids.begin(frame), StepBegin)).asked_before.get(turn)
        blobs = {t.blob: await run.text(t) for t in (reply.answer, reply.long_said, asked) if t and t.blob}
        exchange = Exchange(turn, reply, results, verdict.feedback if verdict else None, asked, blobs)
        return exchange, 2 * sum(map(len, [*blobs.values(), *(entry.model_dump_json() for entry in (reply, *results))]))

    return await run.cached(f"exchange.{frame}.{turn}", read)


async def read_conversation(run: RunJournal, frame: str, turn: int) -> Conversation:
    """Return what is left, after earlier compactions, of the conversation before a turn."""
    begin = await run.need(ids.begin(frame), StepBegin)
    first = (await run.need(ids.model_call(frame, turn - 1), ModelCall)).view.first_turn if turn else 0
    exchanges = [await read_exchange(run, frame, n) for n in range(first, turn)]
    return Conversation(begin, await run.text(begin.task), exchanges)


async def messages_sent(run: RunJournal, frame: str, turn: int) -> list[Message]:
    """A reused call may have been made under another prompt. If its own run is gone, there are no messages."""
    call = await run.need(ids.model_call(frame, turn), ModelCall)
    if call.reused_from and call.reused_from != (await run.need(ids.begin(frame), StepBegin)).reused_from:
        run = run.journal.run(call.reused_from)
        if await run.get(ids.RUN_START, RunStart, fresh=True) is None:
            return []
    return (await read_conversation(run, frame, turn)).messages(call.view)
