"""A frame in its place in the tree, and the scheduling of its children.

Everything that runs a frame can be entered again from the frame alone. It returns None when the frame has parked,
and after continue-as-new it is simply called once more.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from temporalio import workflow
from temporalio.exceptions import ActivityError

from hardwon import limits
from hardwon.core.payloads import Fault, Frame, RunRef, StepPlan
from hardwon.core.position import Position
from hardwon.workflows import activity_options
from hardwon.workflows.run_context import RunContext, Stopped


@dataclass
class Ending:
    """A frame's work is over. Without a fault, its entries say how it went."""

    fault: Fault | None = None


@dataclass
class FrameContext:
    walk: RunContext
    frame: Frame
    parent: FrameContext | None
    run_step: Callable[[FrameContext], Awaitable[bool | None]]
    """Runs any step, which is how an agent reaches its reviewer and the chains that it calls."""

    @property
    def run(self) -> RunRef:
        return self.walk.state.run

    @property
    def plan(self) -> StepPlan:
        assert self.frame.plan
        return self.frame.plan

    @property
    def abandoned(self) -> bool:
        """Whether a failure elsewhere has made this frame's work useless."""
        return self.parent is not None and (self.parent.frame.failing or self.parent.abandoned)

    @property
    def should_stop(self) -> bool:
        return self.abandoned or self.walk.should_stop

    def lineage(self) -> Iterator[FrameContext]:
        """Yield this node and those above it."""
        node: FrameContext | None = self
        while node:
            yield node
            node = node.parent

    async def run_children(
        self,
        upcoming: Callable[[], Position | None],
        run: Callable[[FrameContext], Awaitable[bool | None]],
        ended: Callable[[Frame, bool], None] = lambda child, completed: None,
    ) -> bool:
        """Start each child that `upcoming` names. Return whether all have ended, and none was kept from starting."""
        frame, walk, running = self.frame, self.walk, 0

        async def attend(child: Frame) -> None:
            nonlocal running
            try:
                if (completed := await run(FrameContext(walk, child, self, self.run_step))) is not None:
                    frame.children.remove(child)
                    del walk.frames[child.path]
                    ended(child, completed)
            except ActivityError as error:
                walk.fail(activity_options.fault_of(error))
            except Stopped:
                pass
            finally:
                running -= 1

        def startable() -> Position | None:
            # A frame may always have one child, or a full run could not go on at all.
            crowded = frame.children and len(walk.frames) >= limits.FRAMES
            crowded = crowded or len(frame.children) >= limits.CONCURRENCY
            return None if crowded or frame.failing or self.should_stop else upcoming()

        def has_news() -> bool:
            return not running or startable() is not None

        tasks = {child.path: asyncio.create_task(attend(child)) for child in frame.children}
        running = len(tasks)
        while True:
            while path := startable():
                frame.children.append(child := Frame(path))
                walk.frames[path] = child
                frame.started, running = frame.started + 1, running + 1
                tasks[path] = asyncio.create_task(attend(child))
            if not running:
                return not frame.children and (frame.failing or upcoming() is None)
            await activity_options.wait(has_news)
            for path in [path for path, task in tasks.items() if task.done()]:
                tasks.pop(path).result()

    async def wait_for_deadline(self) -> None:
        """Sleep until the frame's wait is over or answered, or it should stop."""
        frame = self.frame

        def is_cut_short() -> bool:
            return bool(frame.wait and frame.wait.approval and frame.answer) or self.should_stop

        while frame.wait and not is_cut_short() and (left := frame.wait.until - workflow.time()) > 0:
            if not await activity_options.wait(is_cut_short, left):
                return
