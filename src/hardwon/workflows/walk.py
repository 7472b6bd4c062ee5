"""What the frames of one run share: its state, its calls under way, and the reasons to stop."""

from __future__ import annotations

import asyncio
from typing import Any, TypeVar

from temporalio import workflow

from hardwon.core.state import MEMO, Frame, RunState
from hardwon.workflows import calling
from hardwon.workflows.sync import Projector

T = TypeVar("T")


class Stopped(Exception):
    """A call ended in the same instant as the run was cancelled."""


class Walk:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self.cancelled = False
        self.projectors = [Projector(state.run, sink) for sink in state.sinks]
        self._calls: list[workflow.ActivityHandle[Any]] = []
        self._moved = False

    @property
    def should_stop(self) -> bool:
        """Whether frames should stop at their next turn: for good, or to continue as new."""
        info = workflow.info()
        full = info.get_current_history_length() > self.state.history_events or info.is_continue_as_new_suggested()
        return self.cancelled or (full and self._moved)

    async def call(self, name: str, argument: Any, result: type[T], position: str) -> T:
        """Make a call that a cancellation stops."""
        handle = calling.start(name, argument, result, summary=position)
        self._calls.append(handle)
        try:
            return await handle
        except asyncio.CancelledError:
            raise Stopped from None
        finally:
            self._calls.remove(handle)
            self._moved = True

    def cancel(self) -> None:
        self.cancelled = True
        for handle in self._calls:
            handle.cancel()

    def wrote(self, position: str | None) -> None:
        """Tell the sinks of a new entry, or with None of entries that no frame knows, such as copied ones."""
        for projector in self.projectors:
            projector.note(position)

    async def sit_out(self, frame: Frame) -> None:
        """Sleep until a frame's wait is over, or the run should stop."""
        if frame.wait and (left := frame.wait.until - workflow.time()) > 0:
            await calling.wait(lambda: self.should_stop, left)

    def waiting(self) -> list[str]:
        return [frame.wait.reason for frame in self.state.frames if frame.wait]

    def publish(self) -> None:
        """Put what the run waits for in its memo, which can be read with no worker running."""
        remember(waiting=self.waiting())


def remember(**facts: Any) -> None:
    memo = memo_facts()
    if any((memo.get(key) or None) != (value or None) for key, value in facts.items()):
        workflow.upsert_memo({MEMO: memo | facts})


def memo_facts() -> dict[str, Any]:
    memo = workflow.memo_value(MEMO, None)
    return memo if isinstance(memo, dict) else {}
