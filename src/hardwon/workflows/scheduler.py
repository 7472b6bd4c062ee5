"""The scheduler: it runs the children of a frame concurrently, within the run's limits.

A frame is a unit of work in progress: a chain, a step, an item, a review or a tool call. All of a frame's progress is
kept in its `Frame` payload. So a function that runs a frame can return SUSPENDED before any call, and is simply called
again after continue-as-new.

The scheduler does not know what a child does. The caller of `run_children` passes the function that runs one.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from temporalio import workflow
from temporalio.exceptions import ActivityError

from hardwon import limits
from hardwon.core.payloads import Fault, Frame, StepPlan
from hardwon.core.position import Position
from hardwon.workflows import activity_options
from hardwon.workflows.run_context import CallInterrupted, RunContext


class FrameResult(Enum):
    """How running a frame came out."""

    SUCCEEDED = auto()
    """The frame completed or was skipped."""
    FAILED = auto()
    """The frame failed, or was cancelled because another frame failed."""
    SUSPENDED = auto()
    """The frame has not ended. It stopped because the run is ending early or is about to continue as new."""


@dataclass
class Ending:
    """The work of a step is over. Without a fault, the step's journal entries say whether it succeeded."""

    fault: Fault | None = None


FrameRunner = Callable[["FrameContext"], Awaitable[FrameResult]]
"""A function that runs one frame: `steps.run_step` for a step, or the one in `tool_calls` for a tool call."""


@dataclass
class FrameContext:
    """A frame, with the run that it belongs to and the frame above it."""

    run: RunContext
    frame: Frame
    parent: FrameContext | None = None

    @property
    def plan(self) -> StepPlan:
        assert self.frame.plan
        return self.frame.plan

    @property
    def abandoned(self) -> bool:
        """Whether this frame's work is useless, because another frame failed or its function cancelled it."""
        if self.frame.dropped:
            return True
        return self.parent is not None and (self.parent.frame.failing or self.parent.abandoned)

    @property
    def should_stop(self) -> bool:
        """Whether this frame should stop before its next call. A call that is already in flight is awaited first."""
        if self.frame.calling:
            return self.run.cancelled or self.run.interrupted
        return self.abandoned or self.run.should_stop

    @property
    def result_when_stopped(self) -> FrameResult:
        """The result of a frame that stops before its next call: it fails if it is abandoned, and else is suspended."""
        return FrameResult.FAILED if self.abandoned else FrameResult.SUSPENDED

    def self_and_ancestors(self) -> Iterator[FrameContext]:
        """Yield this frame's context, and then each one above it."""
        context: FrameContext | None = self
        while context:
            yield context
            context = context.parent

    def add_child(self, path: Position) -> Frame:
        child = self.run.frames[path] = Frame(path)
        self.frame.children.append(child)
        return child

    async def run_children(
        self,
        next_child: Callable[[], Position | None],
        run_child: FrameRunner,
        on_end: Callable[[Frame, FrameResult], None] = lambda child, result: None,
    ) -> bool:
        """Run the frame's suspended children and each new one that `next_child` names, until none is running.

        `next_child` returns None while no further child is ready. `on_end` is called for each child that ends.
        Return True if no work is left: no child is suspended, and none is ready unless a child has failed.
        """
        frame, running = self.frame, 0

        async def run_and_remove(child: Frame) -> None:
            nonlocal running
            try:
                result = await run_child(FrameContext(self.run, child, self))
                if result is not FrameResult.SUSPENDED:
                    frame.children.remove(child)
                    del self.run.frames[child.path]
                    on_end(child, result)
            except ActivityError as error:
                self.run.fail(activity_options.fault_of(error))
            except CallInterrupted:
                pass
            finally:
                running -= 1

        def startable_child() -> Position | None:
            return next_child() if self._may_start_child() else None

        tasks = {child.path: asyncio.create_task(run_and_remove(child)) for child in frame.children}
        running = len(tasks)
        while True:
            while path := startable_child():
                frame.started += 1
                running += 1
                tasks[path] = asyncio.create_task(run_and_remove(self.add_child(path)))
            if not running:
                return not frame.children and (frame.failing or next_child() is None)
            await activity_options.wait(lambda: not running or startable_child() is not None)  # noqa: B023
            for path in [path for path, task in tasks.items() if task.done()]:
                tasks.pop(path).result()

    async def wait_for_deadline(self) -> None:
        """Sleep until the frame's wait times out, its request is answered, or the frame should stop."""
        frame = self.frame

        def is_cut_short() -> bool:
            return bool(frame.wait and frame.wait.approval and (frame.answer or frame.woken)) or self.should_stop

        while frame.wait and not is_cut_short():
            seconds_left = frame.wait.until - workflow.time()
            if seconds_left <= 0 or not await activity_options.wait(is_cut_short, seconds_left):
                return

    def _may_start_child(self) -> bool:
        children = self.frame.children
        # A frame may always have one child. Otherwise a run at its limit of frames could never go on.
        if children and len(self.run.frames) >= limits.FRAMES:
            return False
        return len(children) < limits.CONCURRENCY and not self.frame.failing and not self.should_stop
