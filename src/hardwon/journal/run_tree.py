"""Reads a run's journal as a tree of steps."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice

from hardwon.core.position import ROOT, RUN_END, RUN_START, Kind, Position, in_order
from hardwon.core.records import (
    Ask,
    CallRequest,
    Decision,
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
from hardwon.journal.counting import billed_usage
from hardwon.journal.journal import Journal, JournalDamaged, RunJournal
from hardwon.util.concurrency import BATCH, gather_in_batches, map_in_batches

_RECORDS: dict[Kind, type[Record]] = {
    Kind.BEGIN: StepBegin,
    Kind.END: StepEnd,
    Kind.MODEL_CALL: ModelCall,
    Kind.TOOL_CALL: ToolCall,
    Kind.VERDICT: Verdict,
    Kind.ASK: Ask,
    Kind.DECISION: Decision,
}
"""The kinds of entry that form a step, each with its type of record. Trees, outlines and events all go by this."""


@dataclass
class StepTree:
    """One step with its own entries. `notes` holds its verdicts, requests and decisions."""

    frame: Position
    begin: StepBegin
    end: StepEnd | None
    calls: dict[Position, ModelCall | ToolCall] = field(default_factory=dict)
    notes: dict[Position, Verdict | Ask | Decision] = field(default_factory=dict)

    def decision(self, subject: Position) -> Decision | None:
        """Return the latest answer to a request about this step, or about one of its calls."""
        latest = None
        for position in _decision_positions(subject):
            if not isinstance(note := self.notes.get(position), Decision):
                break
            latest = note
        return latest

    def within(self, start: RunStart) -> RunStart:
        """Return the run's start with this step's request and scope, which differ from the run's in a sub-chain."""
        if self.begin.topic is None:
            return start
        return start.model_copy(update={"scope": self.begin.scope, "request": Text(head=self.begin.topic)})


@dataclass
class RunTree:
    """A whole run, or only the steps that some chosen positions belong to."""

    start: RunStart
    """The run's start, with the tools and models that its functions' calls have added."""
    end: RunEnd | None
    steps: list[StepTree]
    """Every step, item, review and called chain, in display order: each comes before the steps inside it."""

    def children(self) -> dict[Position, list[StepTree]]:
        """Return the steps directly inside each frame. The steps of the run's own chain are under ROOT."""
        below: dict[Position, list[StepTree]] = {}
        for step in self.steps:
            below.setdefault(step.frame.parent_frame, []).append(step)
        return below

    def usage(self) -> dict[Position, Usage]:
        """Return what each frame has paid so far, including the steps inside it. ROOT has the run's total."""
        parts: dict[Position, list[Usage]] = {ROOT: []}
        for step in self.steps:
            own = step.end.usage if step.end else Usage.sum(map(billed_usage, step.calls.values()))
            for frame in (step.frame, *step.frame.ancestors, ROOT):
                parts.setdefault(frame, []).append(own)
        return {frame: Usage.sum(usages) for frame, usages in parts.items()}


def is_part_of_step(position: Position) -> bool:
    """Return whether a position holds one of the entries that form a step."""
    return position.kind in _RECORDS and position.frame != ROOT


async def read_tree(run: RunJournal, positions: Sequence[Position] | None = None) -> RunTree | None:
    """Read a whole run, or only the entries at `positions` with the steps that they belong to.

    Return None if the run has not started or was erased. Reading a whole run raises JournalDamaged if an entry
    is missing.
    """
    if (start := await run.get(RUN_START, RunStart, fresh=True)) is None:
        return None
    # The run's end is read first, because a listing that is made after the end exists is complete.
    end = await run.get(RUN_END, RunEnd) if positions is None or RUN_END in positions else None
    listed = {at for at in (await run.positions() if positions is None else positions) if is_part_of_step(at)}
    if positions is not None:
        # A call or a step is shown with the answer to its request for approval, which may have come long before.
        listed |= {at.subject.decision for at in listed if at.kind in (Kind.TOOL_CALL, Kind.END)}
    frames = {at.frame for at in listed}
    frames |= {above for frame in frames for above in frame.ancestors}
    entries = await read_many(run, in_order(listed | {frame.begin for frame in frames}))
    if positions is not None:
        for subject in {at.subject for at in entries if at.kind is Kind.DECISION}:
            entries |= await read_decisions(run, subject)
    for position, entry in entries.items():
        if not isinstance(entry, kind := _RECORDS[position.kind]):
            await run.need(position, kind)  # raises JournalDamaged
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
    tree = RunTree(_with_calls(start, steps.values()), end, list(steps.values()))
    if positions is None:
        try:
            await _verify(run, tree, entries)
        except JournalDamaged:
            if await run.get(RUN_START, RunStart, fresh=True) is None:
                return None  # the run was erased while it was being read
            raise
    return tree


def _with_calls(start: RunStart, steps: Iterable[StepTree]) -> RunStart:
    """Add the tools and models of functions' calls to a run's snapshot. A tool keeps a spec that is not idempotent."""
    tools, models = dict(start.tools), dict(start.models)
    for added in filter(None, (step.begin.snapshot for step in steps)):
        tools |= {name: spec for name, spec in added.tools.items() if name not in tools or tools[name].idempotent}
        models |= added.models
    return start.model_copy(update={"tools": tools, "models": models})


async def read_decisions(run: RunJournal, subject: Position) -> dict[Position, Decision]:
    """Return the answers to every request about a step or a tool call, oldest first."""
    decisions = {}
    for position in _decision_positions(subject):
        if (decision := await run.get(position, Decision)) is None:
            break
        decisions[position] = decision
    return decisions


def _decision_positions(subject: Position) -> Iterator[Position]:
    """Return where the answers about a step or a tool call are stored. Each may be asked about repeatedly."""
    return (subject.approval_request(number).decision for number in count())


async def _verify(run: RunJournal, tree: RunTree, entries: Container[Position]) -> None:
    """Raise JournalDamaged if a step's turns have a gap, or the tree has less than its end entries counted."""
    for step in tree.steps:
        for position in _required_positions(tree.start, step):
            if position not in entries:  # a listing can miss an entry that was just written, so read it directly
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


def _required_positions(start: RunStart, step: StepTree) -> Iterator[Position]:
    """Yield the positions that must exist, because they are written before entries that the step has."""
    frame, spec, end = step.frame, step.begin.step, step.end
    if spec.shape == "agent":
        turns = max([end.turns if end else 0, *(position.turn + 1 for position in step.calls)])
        for turn in range(step.begin.first_stored_turn, turns):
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

    async for found in map_in_batches(read, await journal.executions()):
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

    await gather_in_batches(read, await run.positions())
    return entries, damaged


async def read_many(run: RunJournal, positions: Sequence[Position]) -> dict[Position, Record]:
    """Read entries in batches, and return them in the order given. Positions with no entry are left out."""
    entries: dict[Position, Record] = {}
    remaining = iter(positions)
    while batch := list(islice(remaining, BATCH)):
        found = {position: run.remembered(position) for position in batch}
        if unread := [position for position, entry in found.items() if entry is None]:
            found |= zip(unread, await asyncio.gather(*(run.get(at, Record) for at in unread)), strict=True)
        entries |= {position: entry for position, entry in found.items() if entry}
    return entries


async def step_call(run: RunJournal, begin: StepBegin) -> CallRequest:
    """Return the one call of a tool step."""
    return CallRequest(id="step", name=begin.step.tool or "", arguments=await run.value(begin.task))
