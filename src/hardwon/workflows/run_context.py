"""RunContext: the state that all frames of one run share, with the run's activities in flight."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any, TypeVar, Unpack

from temporalio import workflow
from temporalio.exceptions import ActivityError

from hardwon.core.memo import Memo, MemoFields, updated
from hardwon.core.payloads import BEGIN_STEP, CALL_MODEL, CALL_TOOL, INTERRUPT, MEMO, Fault, Frame, RunRef, RunState
from hardwon.core.position import Position
from hardwon.workflows import activity_options, continue_as_new, search_attributes, summaries
from hardwon.workflows.local_activities import Done, LocalActivities
from hardwon.workflows.mailbox import Mailbox
from hardwon.workflows.sync import Projector

T = TypeVar("T")

_REASONS_IN_MEMO = 20


class CallInterrupted(Exception):
    """An activity ended at the same moment as the run was stopped, so its result is not used."""


class RunContext:
    """One run inside its workflow. `state` survives continue-as-new, and the other fields are built again."""

    def __init__(self, state: RunState, mailbox: Mailbox | None = None) -> None:
        self.state = state
        self.mailbox = mailbox or Mailbox()
        self.local = LocalActivities(enabled=False)
        self.is_from_0_1 = True
        """Whether this history was begun by release 0.1, and so must go on with that release's commands."""
        self.cancelled = False
        self.fault: Fault | None = None
        self.made_progress = False
        """Whether anything has happened since the last continue-as-new."""
        self.frames = {frame.path: frame for frame in state.root.self_and_descendants()}
        self.projectors: list[Projector] = []
        self.interrupted = False
        """Whether `interrupt` was called, because the run was cancelled or has used up its time."""
        self.leaves_calls = False
        """Whether the run will continue as new without waiting for its model calls and tool calls."""
        self.calling: set[Frame] = set()
        """The frames that await a model call or a tool call."""
        self._recording = 0
        """How many activities that were started with `record` are in flight."""
        self._calls: list[workflow.ActivityHandle[Any]] = []
        self._beginnings: list[workflow.ActivityHandle[Any]] = []
        self._published_reasons: list[str] | None = None
        self._interruption: asyncio.Task[None] | None = None

    @property
    def ref(self) -> RunRef:
        return self.state.run

    @property
    def halted(self) -> bool:
        """Whether the run was cancelled or has failed, so that it starts no more work."""
        return self.cancelled or self.fault is not None

    @property
    def should_stop(self) -> bool:
        """Whether frames should stop before their next call, because the run has halted or will continue as new."""
        return self.halted or continue_as_new.is_due(self.state, made_progress=self.made_progress)

    @property
    def can_hand_over(self) -> bool:
        """Whether the run may continue as new now: only model and tool calls are in flight, and it need not wait."""
        activities = len(self._calls) + len(self._beginnings) + self._recording
        return self.leaves_calls and not self.halted and self.mailbox.is_empty and 0 < len(self.calling) == activities

    def start_syncing(self) -> None:
        self.projectors = [Projector(self.state.run, sink, eager=self.is_from_0_1) for sink in self.state.sinks]

    async def call(self, name: str, argument: Any, result: type[T], position: Position) -> T:
        """Run an activity that `interrupt` may cancel. The position labels the activity in Temporal's UI."""
        summary = summaries.of_position(self.frames, position)
        try:
            if done := await self._try_locally(name, argument, result, position, summary):
                return done.result
            if self.interrupted and not self.is_from_0_1:
                raise CallInterrupted
            is_call = name in (CALL_MODEL, CALL_TOOL) and not self.is_from_0_1
            handle = activity_options.start(name, argument, result, summary=summary, is_call=is_call)
            under_way = self._beginnings if name == BEGIN_STEP else self._calls
            under_way.append(handle)
            try:
                return await handle
            finally:
                under_way.remove(handle)
        except asyncio.CancelledError:
            raise CallInterrupted from None
        finally:
            self.made_progress = True

    async def call_model_or_tool(
        self, frame: Frame, name: str, argument: Any, result: type[T], position: Position
    ) -> T:
        """Run a frame's model call or tool call, and mark the frame as calling meanwhile.

        Such a call goes on in its worker if the run continues as new, and the frame then attaches to it again.
        """
        frame.calling = True
        self.calling.add(frame)
        try:
            return await self.call(name, argument, result, position)
        finally:
            frame.calling = False
            self.calling.remove(frame)

    async def record(self, name: str, argument: Any, result: type[T], position: Position) -> T:
        """Run an activity that writes the entry at a position, and notify the sinks. `interrupt` lets it finish."""
        self._recording += 1
        try:
            summary = summaries.of_position(self.frames, position)
            done = await self._try_locally(name, argument, result, position, summary)
            written = done.result if done else await activity_options.start(name, argument, result, summary=summary)
        finally:
            self._recording -= 1
        self.made_progress = True
        self.notify_sinks(position)
        return written

    async def _try_locally(
        self, name: str, argument: Any, result: type[T], position: Position, summary: str
    ) -> Done[T] | None:
        """Try an activity locally, unless it is a model call or would hold up work that runs beside it.

        Return None if the caller must start a regular activity. The run is then not a quick one, so the sinks get
        their first write.
        """
        done, may_be_local = None, self._has_one_branch and not self._interruption
        if name != CALL_MODEL and may_be_local:
            kind = summaries.tool_of(self.frames, position)
            done = await self.local.attempt(
                name, argument, result, summary=summary, kind=kind, is_stopped=lambda: self.interrupted
            )
        if done is None:
            for projector in self.projectors:
                await projector.start_first_write(self.local if may_be_local else None)
            self.local.end_series()
        return done

    @property
    def _has_one_branch(self) -> bool:
        """Whether no frame has more than one child, so that nothing in the run is concurrent."""
        frame = self.state.root
        while len(frame.children) == 1:
            frame = frame.children[0]
        return not frame.children

    def cancel(self) -> None:
        self.cancelled = True
        self.interrupt()

    def fail(self, fault: Fault) -> None:
        """Halt the run with its first fault. Calls in flight are already paid for, so they may finish."""
        self.fault = self.fault or fault

    def interrupt(self) -> None:
        """Cancel the activities that were started with `call`."""
        self.interrupted = True
        if self.calling or self._beginnings or self.local.is_busy:
            self._interrupt_workers()
        for handle in self._calls:
            handle.cancel()
        # Beginning a step renders its templates, which may be slow.
        if self._beginnings and workflow.patched("interrupt-beginnings"):
            for handle in self._beginnings:
                handle.cancel()

    async def finish_interruption(self) -> None:
        """Wait until the workers have been told to stop the run's calls, if the run was interrupted."""
        if (self.cancelled or self.interrupted) and any(frame.calling for frame in self.frames.values()):
            self._interrupt_workers()  # the history before this one left a call running
        if self._interruption:
            with suppress(ActivityError):
                await self._interruption

    def _interrupt_workers(self) -> None:
        """Start the activity `interrupt`, once, which makes every worker stop this run's calls."""
        if not (self.is_from_0_1 or self._interruption):
            # A regular activity would wait for a slot on a full worker, behind the calls that it is to stop.
            local = LocalActivities(enabled=not self.local.is_busy)
            self._interruption = asyncio.create_task(local.execute(INTERRUPT, self.ref, type(None)))

    def notify_sinks(self, position: Position | None) -> None:
        """Tell the sinks that an entry was written. None stands for many entries, such as those of a copied step."""
        for projector in self.projectors:
            projector.note(position)

    def asking(self) -> list[Frame]:
        """Return the frames whose requests have no answer yet."""
        return [frame for frame in self.frames.values() if frame.is_asking]

    def waiting(self) -> list[str]:
        """Return the reason for each wait, such as an approval or a provider's outage."""
        return [] if self.halted else [frame.wait.reason for frame in self.frames.values() if frame.wait]

    def publish_waits(self) -> None:
        """Put the reasons for the run's waits in its memo, which clients can read with no worker running."""
        reasons = list(dict.fromkeys(self.waiting()))[:_REASONS_IN_MEMO]
        if reasons:
            self.local.end_series()
            for projector in self.projectors:
                projector.make_due()
        if reasons != self._published_reasons:
            upsert_memo(waiting=reasons)
            self._published_reasons = reasons
        if not self.halted:
            search_attributes.show_status(self.state, "waiting" if self.asking() else "running")


def upsert_memo(**changes: Unpack[MemoFields]) -> None:
    if memo := updated(workflow.memo_value(MEMO, None), changes):
        workflow.upsert_memo({MEMO: memo})


def read_memo() -> Memo:
    return Memo.read(workflow.memo_value(MEMO, None))
