"""Copying part of one run's journal into a new run, which is how a retry or a fork starts."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from hardwon.core.chain import Step
from hardwon.core.failures import FailureKind
from hardwon.core.files import File
from hardwon.core.messages import FilePart
from hardwon.core.position import ROOT, Kind, Position
from hardwon.core.records import (
    Decision,
    ModelCall,
    Prior,
    Record,
    StepBegin,
    StepEnd,
    Text,
    ToolCall,
    Usage,
    Verdict,
    Work,
)
from hardwon.journal import handovers, inbox
from hardwon.journal.failed_items import failed_items
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.journal.sharing import without_others_text
from hardwon.util.concurrency import BATCH, gather_in_batches

Change = Callable[[StepBegin], StepBegin]
"""Edits the beginning of an unfinished step that a derived run goes on with."""


class CopyRules(Protocol):
    """What the copier needs to know about a shape of step. `activities/steps/base.py` describes each member."""

    has_turns: bool
    is_single_call: bool

    def has_work_to_keep(self, step: StepTree, usable_turns: int, has_children: bool) -> bool: ...


@dataclass
class Copier:
    """Copies entries from the `origin` run, whose steps are in `tree`, to the `target` run.

    A copied entry names the run that first wrote it in `reused_from`, and a copied step has no usage. Entries are
    written a batch at a time, in no order, as nothing reads the target before it has a start. Each public method
    returns with all of its entries written.
    """

    origin: RunJournal
    target: RunJournal
    tree: RunTree
    rules_of: Callable[[Step], CopyRules]
    left_failed: Collection[Position] = ()
    """The failed steps that are copied whole, so that they are not done again."""
    last_calls: Mapping[Position, int] = field(default_factory=dict)
    """For each function step whose later calls are discarded, the number of the last call that is copied."""

    def __post_init__(self) -> None:
        self._children = self.tree.children()
        self._scopes = {step.frame: step.begin.scope for step in self.tree.steps}
        self._copied_files: set[str] = set()
        self._unwritten: dict[Position, Record] = {}
        self._chosen: Collection[int] = ()
        self._settled: dict[Position, bool] = {}
        self._around_failed_items = {frame for item in failed_items(self.tree) for frame in item.frame.ancestors}

    async def copy_steps(self, indexes: Collection[int], change: Change = lambda begin: begin) -> None:
        """Copy the usable work of some of the chain's steps. `change` edits each unfinished step that will go on."""
        self._chosen = indexes
        for position in await self.origin.positions():
            if position.kind is Kind.PRIOR and position.top_step.number in indexes:
                await self._copy_prior_turns(position)
        for step in self._children.get(ROOT, ()):
            if step.frame.top_step.number in indexes:
                await self._copy_usable_part(step, change)
        await self._flush()

    async def copy_first_turns(self, step: StepTree, turns: int) -> None:
        """Copy a step's first turns without its beginning, so that the step's prompts are rendered again."""
        await self._copy_calls(step, turns)
        for child in self._children_within(step, turns):
            await self._copy_whole(child)
        links = {name: getattr(step.begin, name) for name in ("asked_at", "earlier", "asked_before", "files_before")}
        await self._write(step.frame.prior, Prior(turns=turns, **links))
        await self._flush()

    async def copy_function(self, step: StepTree, begin: StepBegin, change: Change, redone: int | None = None) -> None:
        """Copy a function step up to its last call, or up to the call `redone`, which is left out.

        A call whose result the function has acted on is copied whole, even if it failed.
        """
        calls = self._children.get(step.frame, [])
        last_call = self.last_calls.get(step.frame, redone)
        kept = handovers.to_keep(await handovers.read(self.origin, step.frame, calls), last_call)
        started = sum(len(handover.started) for handover in kept)
        received = {number for handover in kept for number in handover.received}
        withdrawn = {number for handover in kept for number in handover.withdrawn}
        await self._write(step.frame.begin, begin.model_copy(update={"first_turn": len(kept)}))
        for number, handover in enumerate(kept):
            await self._write(step.frame.handover(number), handover)
        for call in calls:
            if call.frame.number in received:
                await self._copy_whole(call)
            elif call.frame.number < started and call.frame.number not in {redone, *withdrawn}:
                await self._copy_usable_part(call, change)
        await self._flush()

    async def copy_beginning(self, step: StepTree) -> None:
        await self._write(step.frame.begin, step.begin)
        await self._flush()

    async def copy_events(self) -> None:
        """Copy the events that the origin was sent. Those that no copied step has taken can be taken again."""
        await inbox.inherit(self.origin, self.target, self.copy_text)

    async def copy_with_result(self, position: Position, call: ToolCall, result: str) -> None:
        """Copy a tool call with another result in the place of its own result or error."""
        changes = {"failure": None, "lesson": None, "cure": "", "page": None, "structured": False, "edited": True}
        edited = call.model_copy(update=changes | {"files": [], "output": await self.target.keep(result)})
        await self._write(position, edited, already_stored="output")
        await self._flush()

    async def copy_text(self, text: Text) -> Text:
        """Return a text that the target run can read. A long text lies in a blob, which is copied."""
        return await self.target.keep(await self.origin.text(text)) if text.blob else text

    async def copy_files(self, files: Iterable[FilePart]) -> None:
        """Copy the bytes of files to the target run, each only once."""
        for file in files:
            if file.blob not in self._copied_files:
                await self.target.keep_file(File(data=await self.origin.file_data(file), name=file.name))
                self._copied_files.add(file.blob)

    async def _copy_usable_part(self, step: StepTree, change: Change) -> None:
        """Copy a step that succeeded whole, and any other step up to its last usable reply, without its end."""
        if step.frame in self.left_failed or self._is_settled(step):
            await self._copy_whole(step)
            return
        if not self._has_work_to_keep(step):
            return
        turns = _usable_turns(step)
        begin = change(step.begin).model_copy(update={"first_turn": turns})
        if begin.step.function:
            await self.copy_function(step, begin, change)
            return
        await self._write(step.frame.begin, begin)
        decision = step.notes.get(step.frame.decision)
        if isinstance(decision, Decision) and not decision.failure:
            await self._write(step.frame.decision, decision)
        await self._copy_calls(step, turns)
        for child in self._children_within(step, turns):
            if _agent_has_seen(child, step):
                await self._copy_whole(child)
            else:
                await self._copy_usable_part(child, change)

    def _is_settled(self, step: StepTree) -> bool:
        """Return whether a step's end stands: it succeeded, or the new run goes on from its handled failure."""
        if not (step.end and step.end.handled):
            return step.end is not None and step.end.status in ("completed", "skipped")
        if step.frame not in self._settled:
            self._settled[step.frame] = any(
                later.frame.top_step.number not in self._chosen
                or self._is_settled(later)
                or self._has_work_to_keep(later)
                for later in self._children[step.frame.parent_frame]
                if step.frame in later.begin.follows
            )
        return self._settled[step.frame]

    def _has_work_to_keep(self, step: StepTree) -> bool:
        return self.rules_of(step.begin.step).has_work_to_keep(step, _usable_turns(step), step.frame in self._children)

    async def _copy_whole(self, step: StepTree) -> None:
        turns = step.end.turns if step.end else 0
        await self._write(step.frame.begin, step.begin.model_copy(update={"first_turn": turns}))
        for position, entry in (step.calls | step.notes).items():
            await self._write(position, entry)
        children = self._children.get(step.frame, [])
        if step.begin.step.function and step.frame in self._around_failed_items:
            # A later retry of those items goes on from the function's handovers.
            for number, handover in enumerate(await handovers.read(self.origin, step.frame, children)):
                await self._write(step.frame.handover(number), handover)
        for child in children:
            await self._copy_whole(child)
        if step.end:
            await self._write(step.frame.end, step.end)

    async def _copy_calls(self, step: StepTree, turns: int) -> None:
        """Copy the calls and verdicts of a step's first turns, or a tool step's call unless that call failed."""
        is_single_call = self.rules_of(step.begin.step).is_single_call
        for position, entry in (step.calls | step.notes).items():
            if not (isinstance(entry, ModelCall | ToolCall) or _is_verdict_on_answer(entry)):
                continue
            is_reused_turn = position.turn < turns
            if isinstance(entry, ToolCall) and entry.failure and entry.failure.type == FailureKind.CANCELLED:
                if is_reused_turn or is_single_call:
                    # The call began and has no result. Its attempt is copied, so that it does not look unstarted.
                    attempt = position.attempt(0)
                    await self.target.claim(attempt, await self.origin.need(attempt, Record))
            elif is_reused_turn or (is_single_call and isinstance(entry, ToolCall) and not entry.failure):
                await self._write(position, entry)

    async def _copy_prior_turns(self, position: Position) -> None:
        """Copy the turns that a step took over from an earlier run. The step has those even if it never began."""
        frame, prior = position.frame, await self.origin.need(position, Prior)
        for turn in range(prior.asked_at if prior.earlier else 0, prior.turns):
            reply = await self.origin.need(frame.model_call(turn), ModelCall)
            calls = [frame.tool_call(turn, index) for index in range(len(reply.calls))]
            for other in (frame.model_call(turn), *calls, frame.verdict(turn)):
                if entry := await self.origin.get(other, Work):
                    await self._write(other, entry)
        await self._write(position, prior)

    def _children_within(self, step: StepTree, turns: int) -> list[StepTree]:
        """Return the frames under a step. For an agent, return only those of its first turns."""
        children = self._children.get(step.frame, [])
        if self.rules_of(step.begin.step).has_turns:
            return [child for child in children if child.frame.turn < turns]
        return children

    async def _write(self, position: Position, entry: Record, already_stored: str = "") -> None:
        """Copy an entry's long texts and files, and add it to the batch. `already_stored` names a text to skip."""
        start = self.tree.start
        entry = without_others_text(entry, start, self._scopes.get(position.frame, start.scope))
        changes: dict[str, Any] = {name: time.time() for name in ("time", "ended") if hasattr(entry, name)}
        for name, value in entry:
            if isinstance(value, Text) and name != already_stored:
                changes[name] = await self.copy_text(value)
            elif name == "asked_before":
                changes[name] = {turn: await self.copy_text(text) for turn, text in value.items()}
        if isinstance(entry, StepBegin | ToolCall):
            await self.copy_files(entry.files)
        if isinstance(entry, StepBegin | Prior):
            await self.copy_files(file for files in entry.files_before.values() for file in files)
        if isinstance(entry, Work):
            changes["reused_from"] = entry.reused_from or self.origin.execution
        if isinstance(entry, StepEnd):
            changes["usage"] = Usage()
        self._unwritten.setdefault(position, entry.model_copy(update=changes))
        if len(self._unwritten) == BATCH:
            await self._flush()

    async def _flush(self) -> None:
        entries, self._unwritten = self._unwritten, {}
        await gather_in_batches(lambda position: self.target.claim(position, entries[position]), entries)


def _usable_turns(step: StepTree) -> int:
    """Return how many turns a step has up to its last usable reply."""
    usable = [at.turn for at, call in step.calls.items() if isinstance(call, ModelCall) and not call.failure]
    return max(usable, default=-1) + 1


def _agent_has_seen(child: StepTree, agent: StepTree) -> bool:
    """Return whether an agent was told the outcome of a chain that it called, or of the review of its answer."""
    if child.frame.kind is Kind.CALLED_CHAIN:
        return child.frame.calling_tool in agent.calls
    if child.frame.kind is Kind.REVIEW:
        return _is_verdict_on_answer(agent.notes.get(agent.frame.verdict(child.frame.turn)))
    return False


def _is_verdict_on_answer(entry: Record | None) -> bool:
    """Return whether an entry is a verdict that passes or rejects an answer, and not a reviewer's own failure."""
    return isinstance(entry, Verdict) and (entry.failure is None or entry.feedback is not None)
