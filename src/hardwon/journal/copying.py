"""Starting a run from a copy of part of another's journal: a retry, a fork or a follow-up."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from hardwon.core.chain import Step
from hardwon.core.failures import FailureKind
from hardwon.core.position import ROOT, Kind, Position
from hardwon.core.records import Decision, ModelCall, Prior, Record, StepEnd, Text, ToolCall, Usage, Verdict, Work
from hardwon.journal.journal import RunJournal
from hardwon.journal.run_tree import RunTree, StepTree
from hardwon.journal.sharing import without_others_text


@dataclass
class Copier:
    origin: RunJournal
    target: RunJournal
    tree: RunTree

    def __post_init__(self) -> None:
        self._below = self.tree.children()
        self._scopes = {step.frame: step.begin.scope for step in self.tree.steps}

    async def good_work(self, steps: Collection[int], change: Callable[[Step], Step] = lambda step: step) -> None:
        """Copy what some of the chain's steps finished. `change` applies to the frames that will go on."""
        for position in await self.origin.positions():
            if position.kind is Kind.PRIOR and position.top_step.number in steps:
                await self._prior(position)
        for step in self._below.get(ROOT, ()):
            if step.frame.top_step.number in steps:
                await self._good_part(step, change)

    async def conversations(self) -> None:
        """Hand each agent of the chain and its sub-chains the turns that it has had, with their tasks."""
        for step in self.tree.steps:
            if step.begin.step.shape == "agent" and set(step.frame.kinds) == {Kind.STEP} and step.end:
                begin, turns = step.begin, step.end.turns
                tasks = begin.asked_before | ({begin.asked_at: begin.task} if turns > begin.asked_at else {})
                await self._calls(step, turns)
                await self._write(step.frame.prior, Prior(turns=turns, asked_at=turns, asked_before=tasks))
        ended = {step.frame for step in self.tree.steps if step.end}
        for position in await self.origin.positions():
            if position.kind is Kind.PRIOR and position.frame not in ended:  # its chain was skipped this time
                await self._prior(position)

    async def first_turns(self, step: StepTree, turns: int) -> None:
        """Copy a step's first turns, and leave it to begin afresh."""
        await self._calls(step, turns)
        for child in self._children(step, turns):
            await self._whole(child)
        prior = Prior(turns=turns, asked_at=step.begin.asked_at, asked_before=step.begin.asked_before)
        await self._write(step.frame.prior, prior)

    async def beginning(self, step: StepTree) -> None:
        await self._write(step.frame.begin, step.begin)

    async def edit_result(self, position: Position, call: ToolCall, result: str) -> None:
        changes = {"failure": None, "lesson": None, "cure": "", "page": None, "structured": False, "edited": True}
        await self._write(
            position, call.model_copy(update=changes | {"output": await self.target.keep(result)}), "output"
        )

    async def text(self, text: Text) -> Text:
        return await self.target.keep(await self.origin.text(text)) if text.blob else text

    async def _good_part(self, step: StepTree, change: Callable[[Step], Step]) -> None:
        if step.end and step.end.status in ("completed", "skipped"):
            return await self._whole(step)
        replies = [call for call in step.calls.values() if isinstance(call, ModelCall)]
        turns = max((turn + 1 for turn, reply in enumerate(replies) if not reply.failure), default=0)
        match step.begin.step.shape:
            case "agent":
                worth_keeping = turns > step.begin.asked_at
            case "tool":  # however a call failed, it may have had its effect, and must keep its idempotency key
                worth_keeping = bool(step.calls)
            case "detach":  # its run may have been started, and must keep its workflow id
                worth_keeping = step.begin.inputs is not None
            case _:
                worth_keeping = step.frame in self._below
        if not worth_keeping:
            return None
        begin = step.begin.model_copy(update={"first_turn": turns, "step": change(step.begin.step)})
        await self._write(step.frame.begin, begin)
        if isinstance(given := step.notes.get(step.frame.decision), Decision) and not given.failure:
            await self._write(step.frame.decision, given)
        await self._calls(step, turns)
        for child in self._children(step, turns):
            await (self._whole(child) if self._was_used(child, step) else self._good_part(child, change))
        return None

    async def _whole(self, step: StepTree) -> None:
        turns = step.end.turns if step.end else 0
        await self._write(step.frame.begin, step.begin.model_copy(update={"first_turn": turns}))
        for position, entry in (step.calls | step.notes).items():
            await self._write(position, entry)
        for child in self._below.get(step.frame, ()):
            await self._whole(child)
        if step.end:
            await self._write(step.frame.end, step.end)

    async def _calls(self, step: StepTree, turns: int) -> None:
        for position, entry in (step.calls | step.notes).items():
            if isinstance(entry, ToolCall) and entry.failure and entry.failure.type == FailureKind.CANCELLED:
                if step.begin.step.shape == "tool" or position.turn < turns:
                    await self._as_is(position.attempt(0))  # it has no result, but it must not look unstarted
            elif (isinstance(entry, ToolCall) and step.begin.step.shape == "tool" and not entry.failure) or (
                (isinstance(entry, ModelCall | ToolCall) or _is_final(entry)) and position.turn < turns
            ):
                await self._write(position, entry)

    async def _prior(self, position: Position) -> None:
        """A step that had not begun, or had not got far, still has the turns that it was handed."""
        frame, prior = position.frame, await self.origin.need(position, Prior)
        for turn in range(prior.turns):
            reply = await self.origin.need(frame.model_call(turn), ModelCall)
            calls = [frame.tool_call(turn, index) for index in range(len(reply.calls))]
            for other in (frame.model_call(turn), *calls, frame.verdict(turn)):
                if entry := await self.origin.get(other, Work):
                    await self._write(other, entry)
        await self._write(position, prior)

    def _children(self, step: StepTree, turns: int) -> list[StepTree]:
        below = self._below.get(step.frame, [])
        return [child for child in below if step.begin.step.shape != "agent" or child.frame.turn < turns]

    def _was_used(self, child: StepTree, parent: StepTree) -> bool:
        """Whether an agent has been told how a chain that it called, or its review, came out."""
        if child.frame.kind is Kind.CALLED_CHAIN:
            return child.frame.calling_tool in parent.calls
        return child.frame.kind is Kind.REVIEW and _is_final(parent.notes.get(parent.frame.verdict(child.frame.turn)))

    async def _write(self, position: Position, entry: Record, *fresh: str) -> None:
        start = self.tree.start
        entry = without_others_text(entry, start, self._scopes.get(position.frame, start.scope))
        changes: dict[str, Any] = {name: time.time() for name in ("time", "ended") if hasattr(entry, name)}
        for name, value in entry:
            if isinstance(value, Text) and name not in fresh:
                changes[name] = await self.text(value)
            elif name == "asked_before":
                changes[name] = {turn: await self.text(text) for turn, text in value.items()}
        if isinstance(entry, Work):
            changes["reused_from"] = entry.reused_from or self.origin.execution
        if isinstance(entry, StepEnd):
            changes["usage"] = Usage()
        await self.target.claim(position, entry.model_copy(update=changes))

    async def _as_is(self, position: Position) -> None:
        await self.target.claim(position, await self.origin.need(position, Record))


def _is_final(entry: Record | None) -> bool:
    """Whether this is a verdict on an answer, and not a reviewer's own failure."""
    return isinstance(entry, Verdict) and (entry.failure is None or entry.feedback is not None)
