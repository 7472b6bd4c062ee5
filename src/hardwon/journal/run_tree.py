"""Views of a run's journal: a step's conversation, and the whole run as a tree."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice

from hardwon.agent.conversation import Conversation, Exchange
from hardwon.core.position import ROOT, RUN_END, RUN_START, Kind, Position, in_order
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
_RECORDS: dict[Kind, type[Record]] = {
    Kind.BEGIN: StepBegin,
    Kind.END: StepEnd,
    Kind.MODEL_CALL: ModelCall,
    Kind.TOOL_CALL: ToolCall,
    Kind.VERDICT: Verdict,
    Kind.ASK: Ask,
    Kind.DECISION: Decision,
}
"""The entries that form a step, and the record that each position holds."""


@dataclass
class StepTree:
    frame: Position
    begin: StepBegin
    end: StepEnd | None
    calls: dict[Position, ModelCall | ToolCall] = field(default_factory=dict)
    notes: dict[Position, Verdict | Ask | Decision] = field(default_factory=dict)

    def decision(self, subject: Position) -> Decision | None:
        """Return the latest answer to a request for approval of this step, or of one of its calls."""
        latest = None
        for number in count() if subject.kind is Kind.TOOL_CALL else [0]:  # only a call is asked about again
            if not isinstance(note := self.notes.get(subject.approval_request(number).decision), Decision):
                break
            latest = note
        return latest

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

    def children(self) -> dict[Position, list[StepTree]]:
        below: dict[Position, list[StepTree]] = {}
        for step in self.steps:
            below.setdefault(step.frame.parent_frame, []).append(step)
        return below

    def usage(self) -> dict[Position, Usage]:
        """Return what each frame has paid for so far, with all under it. The whole run is ROOT."""
        parts: dict[Position, list[Usage]] = {ROOT: []}
        for step in self.steps:
            calls = [call for call in step.calls.values() if isinstance(call, ModelCall) and not call.reused_from]
            own = step.end.usage if step.end else Usage.sum(call.usage for call in calls)
            for frame in (step.frame, *step.frame.ancestors, ROOT):
                parts.setdefault(frame, []).append(own)
        return {frame: Usage.sum(usages) for frame, usages in parts.items()}


def is_part_of_step(position: Position) -> bool:
    """Return whether a position holds one of the entries that form a step."""
    return position.kind in _RECORDS and position.frame != ROOT


async def read_tree(run: RunJournal, positions: Sequence[Position] | None = None) -> RunTree | None:
    """Return None for a run that has not started or was erased. A whole tree that lacks a part is JournalDamaged."""
    if (start := await run.get(RUN_START, RunStart, fresh=True)) is None:
        return None
    # The end is read first: if it is there, the listing that follows is complete.
    end = await run.get(RUN_END, RunEnd) if positions is None or RUN_END in positions else None
    listed = {at for at in (await run.positions() if positions is None else positions) if is_part_of_step(at)}
    if positions is not None:
        # A call or a step is shown with the answer to its request for approval, which may have come long before.
        listed |= {at.subject.decision for at in listed if at.kind in (Kind.TOOL_CALL, Kind.END)}
    frames = {at.frame for at in listed}
    frames |= {above for frame in frames for above in frame.ancestors}
    entries = await read_many(run, in_order(listed | {frame.begin for frame in frames}))
    for position, entry in entries.items():
        if not isinstance(entry, kind := _RECORDS[position.kind]):
            await run.need(position, kind)
    steps = {
        frame: StepTree(frame, begin, None)
        for frame in in_order(frames)
        if isinstance(begin := entries.get(frame.begin), StepBegin)
    }
    for position, entry in entries.items():
        match steps.get(position.frame), entry:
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
            if await run.get(RUN_START, RunStart, fresh=True) is None:
                return None  # it was erased meanwhile
            raise
    return tree


async def _verify(run: RunJournal, tree: RunTree, entries: Container[Position]) -> None:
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


def _implied(start: RunStart, step: StepTree) -> Iterator[Position]:
    """Yield the positions that were written before those that a step has."""
    frame, spec, end = step.frame, step.begin.step, step.end
    if spec.shape == "agent":
        turns = max([end.turns if end else 0, *(position.turn + 1 for position in step.calls)])
        for turn in range(turns):
            yield frame.model_call(turn)
            if turn < turns - 1 and isinstance(reply := step.calls.get(frame.model_call(turn)), ModelCall):
                yield from (frame.tool_call(turn, index) for index in range(len(reply.calls)))
    elif spec.shape == "tool" and end and end.tool_calls:
        yield frame.tool_call(0, 0)
    elif spec.shape in ("each", "chain") and end and end.status == "completed":
        below = [frame.item(index) for index in range(step.begin.items)]
        if spec.shape == "chain" and (chain := start.chains.get(str(spec.chain))) and not step.begin.reused_from:
            below = [frame.step(index) for index in range(len(chain.steps))]
        yield from (position for child in below for position in (child.begin, child.end))


async def read_starts(journal: Journal) -> AsyncIterator[tuple[str, RunStart | None]]:
    """Yield every stored run with its start, or with None if that is missing or damaged."""

    async def read(execution: str) -> tuple[str, RunStart | None]:
        with suppress(JournalDamaged):
            return execution, await journal.run(execution).get(RUN_START, RunStart, fresh=True)
        return execution, None

    remaining = iter(await journal.executions())
    while batch := list(islice(remaining, _READS_AT_ONCE)):
        for found in await asyncio.gather(*map(read, batch)):
            yield found


async def salvage(run: RunJournal) -> tuple[dict[Position, Record], list[Position]]:
    """Return the entries of a run that can be read, and the positions of those that cannot."""
    entries: dict[Position, Record] = {}
    damaged: list[Position] = []

    async def read(position: Position) -> None:
        try:
            if entry := await run.get(position, Record, fresh=True):
                entries[position] = entry
        except JournalDamaged:
            damaged.append(position)

    remaining = iter(await run.positions())
    while batch := list(islice(remaining, _READS_AT_ONCE)):
        await asyncio.gather(*map(read, batch))
    return entries, damaged


async def read_many(run: RunJournal, positions: Sequence[Position]) -> dict[Position, Record]:
    entries: dict[Position, Record] = {}
    remaining = iter(positions)
    while batch := list(islice(remaining, _READS_AT_ONCE)):
        found = await asyncio.gather(*(run.get(position, Record) for position in batch))
        entries |= {position: entry for position, entry in zip(batch, found, strict=True) if entry}
    return entries


async def step_call(run: RunJournal, begin: StepBegin) -> CallRequest:
    """Return the one call of a tool step."""
    return CallRequest(id="step", name=begin.step.tool or "", arguments=await run.value(begin.task))


async def read_exchange(run: RunJournal, frame: Position, turn: int) -> Exchange:
    """Return a turn that is over. Every later turn needs it again, so it is cached with its messages."""

    async def read() -> tuple[Exchange, int]:
        reply = await run.need(frame.model_call(turn), ModelCall)
        results = [await run.need(frame.tool_call(turn, index), ToolCall) for index in range(len(reply.calls))]
        verdict = await run.get(frame.verdict(turn), Verdict) if reply.answer else None
        asked = (await run.need(frame.begin, StepBegin)).asked_before.get(turn)
        blobs = {t.blob: await run.text(t) for t in (reply.answer, reply.long_said, asked) if t and t.blob}
        exchange = Exchange(turn, reply, results, verdict.feedback if verdict else None, asked, blobs)
        return exchange, 2 * sum(map(len, [*blobs.values(), *(entry.model_dump_json() for entry in (reply, *results))]))

    return await run.cached(f"exchange.{frame}.{turn}", read)


async def read_conversation(run: RunJournal, frame: Position, turn: int) -> Conversation:
    """Return what is left, after earlier compactions, of the conversation before a turn."""
    begin = await run.need(frame.begin, StepBegin)
    first = (await run.need(frame.model_call(turn - 1), ModelCall)).view.first_turn if turn else 0
    exchanges = [await read_exchange(run, frame, n) for n in range(first, turn)]
    return Conversation(begin, await run.text(begin.task), exchanges)


async def messages_sent(run: RunJournal, frame: Position, turn: int) -> list[Message]:
    """A reused call may have been made under another prompt. If its own run is gone, there are no messages."""
    call = await run.need(frame.model_call(turn), ModelCall)
    if call.reused_from and call.reused_from != (await run.need(frame.begin, StepBegin)).reused_from:
        run = run.journal.run(call.reused_from)
        if await run.get(RUN_START, RunStart, fresh=True) is None:
            return []
    return (await read_conversation(run, frame, turn)).messages(call.view)
