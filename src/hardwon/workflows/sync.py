"""Keeping each sink, such as the graph, up to date with the journal without holding up the chain."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ActivityError, WorkflowAlreadyStartedError, is_cancelled_exception

from hardwon.core import payloads, queues
from hardwon.core.position import RUN_END
from hardwon.workflows import activity_options
from hardwon.workflows.local_activities import LocalActivities

_WRITE_INTERVAL = 120.0
"""Seconds between writes to the graph while a run works. Live views read the journal, so they do not wait for this."""
_SHORTEST_PAUSE = 1.0
_LONGEST_PAUSE = 30.0
_PAUSE_PER_WRITE = 15
"""The pause after a write, as a multiple of its duration. This leaves a busy worker or sink time for the chains."""
_SHORTEST_PAUSE_DOWN = 10.0
_LONGEST_PAUSE_DOWN = 300.0
"""The bounds of the pause after a write that failed because the sink is down."""
_MOST_PENDING = 2000


class Projector:
    """Sends a run's new journal entries to one sink, in the background of the run.

    A tracing backend gets them soon. The graph gets them when the run starts, waits or ends, and otherwise rarely.
    With `eager`, the graph also gets them soon, as the histories of release 0.1 require.
    """

    def __init__(self, run: payloads.RunRef, sink: payloads.Sink, *, eager: bool) -> None:
        self._eager = eager or not sink.awaited
        self._run = run
        self._sink = sink
        self._stopping = False
        self._last_write_succeeded = True
        self._sending: list[str] | None = []
        """The positions of the write in flight. None stands for the whole run, and [] for no write."""
        self._task = asyncio.create_task(self._write_in_background())

    def note(self, position: str | None) -> None:
        """Queue a position for the next write. With None, or too many positions, the whole run is written."""
        self._sink.lag += 1
        pending = self._sink.pending
        if position is None or pending is None or len(pending) >= _MOST_PENDING:
            self._sink.pending = None
        else:
            pending.append(position)

    async def start_first_write(self, local: LocalActivities | None) -> None:
        """Start the sink's first write, unless it has had one. A run that ends quickly is written only at its end.

        A local activity starts the write without waiting for it. So the positions stay pending, and the next write
        covers them. Without a local activity, the background task makes the write.
        """
        if self._eager or self._sink.due is not None:
            return
        self._sink.due = workflow.time() + _WRITE_INTERVAL
        request = payloads.Sync(self._run, self._sink.name, detached=True)
        with suppress(ActivityError):
            if local and await local.attempt(payloads.SYNC, request, bool, summary=request.sink):
                return
        self.make_due()

    def make_due(self) -> None:
        """Have the pending positions written without waiting for the usual interval."""
        self._sink.due = 0

    async def stop(self) -> None:
        """Stop the background writes. What the sink still lacks stays in its `pending` list."""
        self._stopping = True
        if self._sink.awaited:
            await self._task
        else:
            # The write in flight is not awaited and may never arrive, so its positions are pending again.
            if self._sending is None:
                self.note(None)
            else:
                for position in self._sending:
                    self.note(position)

    async def finish(self, local: LocalActivities) -> None:
        """Write the rest of the run, or leave that to a SyncWorkflow if the sink is down or is not awaited."""
        under_way = self._sending != []
        await self.stop()
        just_failed = under_way and not self._last_write_succeeded
        self.note(RUN_END)
        if just_failed or not (self._sink.awaited and await self._flush(local)):
            with suppress(WorkflowAlreadyStartedError):
                await workflow.start_child_workflow(
                    payloads.SYNC_WORKFLOW,
                    payloads.Sync(self._run, self._sink.name),
                    id=queues.sync_workflow(self._run.execution, self._sink.name),
                    task_queue=self._sink.queue,
                    parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                )

    async def _write_in_background(self) -> None:
        """Write to the sink whenever a write is due, with a pause after each, until the projector stops."""
        pause = _SHORTEST_PAUSE
        while self._sink.live:
            await activity_options.wait(lambda: self._stopping or self._is_due())
            if self._stopping:
                return
            began = workflow.time()
            self._sink.due = began + _WRITE_INTERVAL
            if await self._flush():
                pause = min(max(_SHORTEST_PAUSE, (workflow.time() - began) * _PAUSE_PER_WRITE), _LONGEST_PAUSE)
                if not self._is_due() and not self._eager:
                    continue  # this saves a timer
            else:
                self.make_due()
                pause = min(max(pause * 2, _SHORTEST_PAUSE_DOWN), _LONGEST_PAUSE_DOWN)
            await activity_options.wait(lambda: self._stopping, pause)

    def _is_due(self) -> bool:
        pending, due = self._sink.pending, self._sink.due
        if self._eager or pending == []:
            return pending != []
        return self._sink.lag >= _MOST_PENDING // 2 or (due is not None and workflow.time() >= due)

    async def _flush(self, local: LocalActivities | None = None) -> bool:
        """Write the pending positions, and return whether the sink took them. If not, the whole run is pending."""
        self._sending, self._sink.pending, self._sink.lag = self._sink.pending, [], 0
        self._last_write_succeeded = await _sync(payloads.Sync(self._run, self._sink.name, self._sending), local)
        if not self._last_write_succeeded:
            self._sink.pending = None
        self._sending = []
        return self._last_write_succeeded


@workflow.defn(name=payloads.SYNC_WORKFLOW)
class SyncWorkflow:
    """Writes a whole run to a sink that did not have all of the run when the run ended."""

    @workflow.run
    async def run(self, request: payloads.Sync) -> None:
        while not await _sync(request):
            # The pause grows with the outage, from 2 seconds to 5 minutes.
            pause = min(_LONGEST_PAUSE_DOWN, max(2.0, request.waited / 10))
            request.waited += pause
            await workflow.sleep(pause)
            if workflow.info().get_current_history_length() > 1000:
                workflow.continue_as_new(request)


async def _sync(request: payloads.Sync, local: LocalActivities | None = None) -> bool:
    """Run the activity `sync`, and return whether the sink took the write."""
    run = local.execute if local else activity_options.start
    try:
        return await run(payloads.SYNC, request, bool, summary=request.sink)
    except ActivityError as error:
        if is_cancelled_exception(error):
            raise
        return False
