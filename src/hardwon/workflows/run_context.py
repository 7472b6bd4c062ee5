"""What the frames of one run share: its state, its calls under way, and the reasons to stop."""

from __future__ import annotations

import asyncio
from typing import Any, TypeVar, Unpack

from temporalio import workflow

from hardwon.core.memo import Memo, MemoFields, updated
from hardwon.core.payloads import BEGIN_STEP, MEMO, Fault, Frame, RunState
from hardwon.core.position import Position
from hardwon.workflows import activity_options
from hardwon.workflows.sync import Projector

T = TypeVar("T")

_REASONS_IN_MEMO = 20


class Stopped(Exception):
    """A call ended in the same instant as the run was stopped."""


class RunContext:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self.cancelled = False
        self.fault: Fault | None = None
        self.moved = False
        """Whether anything has happened since the last continue-as-new."""
        self.frames = {frame.path: frame for frame in state.root.and_all_below()}
        self.projectors: list[Projector] = []
        self._calls: list[workflow.ActivityHandle[Any]] = []
        self._beginnings: list[workflow.ActivityHandle[Any]] = []
        self._published: list[str] | None = None

    @property
    def halted(self) -> bool:
        return self.cancelled or self.fault is not None

    @property
    def should_stop(self) -> bool:
        """Whether frames should stop at their next turn: for good, or to continue as new."""
        info = workflow.info()
        full = info.get_current_history_length() > self.state.history_events or info.is_continue_as_new_suggested()
        return self.halted or (full and self.moved)

    def start_syncing(self) -> None:
        self.projectors = [Projector(self.state.run, sink) for sink in self.state.sinks]

    async def call(self, name: str, argument: Any, result: type[T], position: Position) -> T:
        """Make a call that an interruption stops."""
        handle = activity_options.start(name, argument, result, summary=position)
        under_way = self._beginnings if name == BEGIN_STEP else self._calls
        under_way.append(handle)
        try:
            return await handle
        except asyncio.CancelledError:
            raise Stopped from None
        finally:
            under_way.remove(handle)
            self.moved = True

    async def record(self, name: str, argument: Any, result: type[T], position: Position) -> T:
        """Write an entry, which an interruption waits for."""
        written = await activity_options.start(name, argument, result, summary=position)
        self.moved = True
        self.wrote(position)
        return written

    def cancel(self) -> None:
        self.cancelled = True
        self.interrupt()

    def fail(self, fault: Fault) -> None:
        """Start nothing new. Calls under way are paid for, so they may finish."""
        self.fault = self.fault or fault

    def interrupt(self) -> None:
        for handle in self._calls:
            handle.cancel()
        if self._beginnings and workflow.patched("interrupt-beginnings"):  # their templates may be slow
            for handle in self._beginnings:
                handle.cancel()

    def wrote(self, position: Position | None) -> None:
        """Tell the sinks of a new entry, or with None of entries that no frame knows, such as copied ones."""
        for projector in self.projectors:
            projector.note(position)

    def asking(self) -> list[Frame]:
        return [frame for frame in self.frames.values() if frame.is_asking]

    def waiting(self) -> list[str]:
        return [] if self.halted else [frame.wait.reason for frame in self.frames.values() if frame.wait]

    def publish(self) -> None:
        """Put what the run waits for in its memo, which can be read with no worker running."""
        if (reasons := list(dict.fromkeys(self.waiting()))[:_REASONS_IN_MEMO]) != self._published:
            upsert_memo(waiting=reasons)
            self._published = reasons


def upsert_memo(**changes: Unpack[MemoFields]) -> None:
    if memo := updated(workflow.memo_value(MEMO, None), changes):
        workflow.upsert_memo({MEMO: memo})


def read_memo() -> Memo:
    return Memo.read(workflow.memo_value(MEMO, None))
