"""Holds a thread's message back until the messages before it have ended.

A message waits in the activity `start_run`, which fails with `Queued` and is tried again after a delay. So a wait takes
no slot of a worker and adds nothing to Temporal's history.
"""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from hardwon.activities.runtime import Runtime
from hardwon.core import queues
from hardwon.core.failures import FailureKind
from hardwon.core.inputs import RunInput
from hardwon.core.position import RETRIED, RUN_END, Position
from hardwon.core.records import Mark, Retried, RunEnd, RunStart
from hardwon.journal.failed_items import may_have_failed_items
from hardwon.journal.locks import RunLocks
from hardwon.journal.threads import ThreadRecord, read_start, require_scope, retry_of
from hardwon.temporal import endings, lookup
from hardwon.temporal.thread_answers import answer_question

EXPECTED = ApplicationErrorCategory.BENIGN
"""Temporal logs no warning for an error of this category."""
_LONGEST_DELAY = 5.0
_SETTLE = 0.5
"""Seconds that a message from a plain Temporal client waits, so that earlier messages can reach the queue."""


@dataclass
class Admission:
    """One attempt to begin a message. Call `answered_run`, `wait_for_turn` and, with its input resolved, `claim`."""

    runtime: Runtime
    thread: ThreadRecord
    execution: str

    def __post_init__(self) -> None:
        self._journal = self.runtime.journal
        self._number = 0
        self._place = 0
        self._busy_since = time.time()

    async def answered_run(self, given: RunInput, sent: float) -> RunStart | None:
        """If the message answers a question, return the start of the run that asked. Raise `Queued` until that ends."""
        thread, id = self.thread, activity.info().workflow_id or ""
        if (asker := await thread.answered_by(id, given.digest())) is None:
            require_scope(given, asker := await thread.latest())
            if asker is None or await self._has_ended(asker):
                return None
            if not await answer_question(
                activity.client(), self._journal.run(asker.execution), thread, given, id, sent
            ):
                return None
        # The answer is in this workflow's history too, so `forget` must erase it with the run.
        await self._journal.run(asker.execution).claim(Position.derived(self.execution), Mark())
        await thread.dequeue(self.execution)
        if not await self._has_ended(asker):
            self._busy_since = sent
            raise await self._queued(asker.execution)
        return asker

    async def wait_for_turn(self, given: RunInput, *, is_from_hardwon: bool) -> RunStart | None:
        """Return the start of the message before this one, which has ended. Raise `Queued` if it has not."""
        thread = self.thread
        if await thread.enqueue(self.execution, activity.info().workflow_id or "") and not is_from_hardwon:
            await asyncio.sleep(_SETTLE if given.thread else 0)
        if thread.first:
            await thread.adopt(thread.first)
        # The numbers are read first. If another message begins after that, this one cannot claim its number.
        numbers = await thread.numbers()
        newest = await thread.execution_at(numbers[0]) if numbers else ""
        self._number = numbers[0] + (newest != self.execution) if numbers else 0
        blocker = None if newest == self.execution else await self._queued_before(newest)
        previous = await thread.latest()
        if previous and not await self._has_ended(previous):
            blocker, self._busy_since = previous.execution, previous.time
        if blocker:
            raise await self._queued(blocker)
        require_scope(given, previous)
        return previous

    async def claim(self, previous: RunStart | None) -> None:
        """Become the thread's newest message. Raise `Queued` if another message, or a retry, was quicker."""
        if not await self.thread.claim(self._number, self.execution):
            raise await self._queued(await self.thread.execution_at(self._number))
        if previous is None:
            return
        run = self._journal.run(previous.execution)
        if (await run.need(RUN_END, RunEnd)).status == "failed" or may_have_failed_items(previous):
            # Such a run has one successor: its retry or the next message. So the two never run side by side.
            successor = await run.put(RETRIED, Retried(execution=self.execution, superseded=True))
            if not successor.superseded and await self._retry_may_act(previous):
                raise await self._queued(successor.execution)

    async def _queued_before(self, newest: str) -> str | None:
        """Return a live message that has not begun and comes before this one. Remove the dead ones from the queue."""
        queue = await self.thread.queue()
        self._place = queue.index(self.execution) if self.execution in queue else len(queue)
        for other in dict.fromkeys([*([newest] if newest in queue else []), *queue[: self._place]]):
            if await read_start(self._journal, other) is None:
                workflow_id = await self.thread.queued_workflow(other)
                if workflow_id and await self._is_alive(other, workflow_id):
                    return other
                await self.thread.drop(other)
            await self.thread.dequeue(other)
        return None

    async def _has_ended(self, start: RunStart) -> bool:
        """Return whether a run has ended. The end of a run that was terminated or abandoned is written here."""
        run = self._journal.run(start.execution)
        if await run.get(RUN_END, RunEnd):
            return True
        if await self._is_alive(start.execution, start.workflow_id):
            return False
        workflow = await lookup.newest_run(activity.client(), start.workflow_id, start.execution)
        await endings.close_as_its_workflow_ended(run, workflow)
        return True

    async def _retry_may_act(self, failed: RunStart) -> bool:
        """Return whether the retry of a failed run has begun, or still can."""
        if (retry := await retry_of(self._journal, failed.execution)) is None:
            return False
        workflow_ids = (failed.workflow_id, queues.spare_retry_id(failed.execution), retry)
        is_alive = any([await self._is_alive(retry, workflow_id) for workflow_id in workflow_ids])
        return is_alive or await read_start(self._journal, retry) is not None

    async def _is_alive(self, execution: str, workflow_id: str) -> bool:
        """Return whether a run's workflow is open, after ending it if it was abandoned."""
        client, locks = activity.client(), RunLocks(self.runtime.settings)
        workflow = await lookup.newest_run(client, workflow_id, execution)
        if workflow is None or not lookup.is_open(workflow):
            return False
        return not await endings.end_if_abandoned(client, locks, self._journal.run(execution), workflow)

    async def _queued(self, blocker: str) -> ApplicationError:
        """Return the error that makes Temporal try again later, or that ends a message which was cancelled."""
        info = activity.info()
        own = await lookup.describe(activity.client(), info.workflow_id or "", info.workflow_run_id)
        if own and endings.is_cancelled(own):
            await self.thread.drop(self.execution)
            return ApplicationError(
                "The run is cancelled.", type=FailureKind.CANCELLED, non_retryable=True, category=EXPECTED
            )
        # A message retries less often the further back it is, and the longer the thread has been busy with one run.
        delay = (0.1 + max(0.0, time.time() - self._busy_since) / 20) * (1 + self._place)
        return ApplicationError(
            f"This message waits for {blocker}, which is before it in its thread.",
            type=FailureKind.QUEUED,
            next_retry_delay=timedelta(seconds=min(delay, _LONGEST_DELAY)),
            category=EXPECTED,
        )
