"""The activity that runs one trial: a case's run and its scoring. A fault that is not the variant's pauses it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from hardwon.activities.definitions import HEARTBEAT
from hardwon.core import evals
from hardwon.core.evals import Trial
from hardwon.core.failures import FailureKind
from hardwon.errors import HardwonError
from hardwon.evals.scoring import Scoring
from hardwon.journal.stores.base import StoreUnavailable

_POLL_SECONDS = 0.05


class Trials:
    """Runs the trials of one eval.

    If the eval cannot continue for now, `pause_reason` is resolved with the reason, and the remaining trials are left
    for a later process.
    """

    def __init__(self, scoring: Scoring, finished: Callable[[int, Trial], None]) -> None:
        self.pause_reason: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._scoring = scoring
        self._finished = finished
        self._record = scoring.runs.record
        self._tasks: dict[int, asyncio.Task[bool | None]] = {}

    @activity.defn(name=evals.RUN_TRIAL)
    async def run_trial(self, number: int) -> bool:
        """Run a trial, and return whether it passed.

        The work is done in a task that survives an activity retry and a continue-as-new, because a scorer may be costly
        to run twice.
        """
        if (task := self._tasks.get(number)) is None:
            task = self._tasks[number] = asyncio.create_task(self._try(number))
            task.add_done_callback(lambda _: self._tasks.pop(number))
        try:
            while not (await asyncio.wait([task], timeout=HEARTBEAT))[0]:
                activity.heartbeat()
            passed = task.result()
        except asyncio.CancelledError:
            if (details := activity.cancellation_details()) and details.cancel_requested:
                raise
            passed = None
        if passed is None:
            # The reason may quote a case, so it stays out of Temporal's history.
            raise ApplicationError(
                "The trial must wait.", type=FailureKind.PAUSED, category=ApplicationErrorCategory.BENIGN
            )
        return passed

    def drop(self) -> None:
        """Cancel the trials that are in flight."""
        for task in self._tasks.values():
            task.cancel()

    async def _try(self, number: int) -> bool | None:
        """Run a trial.

        Return None if it cannot be finished now, because of an outage or because the eval is pausing.
        """
        try:
            return None if self.pause_reason.done() else await self._run(number)
        except (RPCError, StoreUnavailable):
            return None
        except Exception as error:
            if not self.pause_reason.done():
                reason = str(error) if isinstance(error, HardwonError) else f"{type(error).__name__}: {error}"
                self.pause_reason.set_result(self._scoring.runs.client.journal.scrub.error(reason))
            return None

    async def _run(self, number: int) -> bool | None:
        if earlier := await self._record.trials([number]):
            return earlier[number].passed
        awaited = self._scoring.awaited_by(number)
        while len(await self._record.trials(awaited)) < len(awaited):
            if self.pause_reason.done():
                return None
            await asyncio.sleep(_POLL_SECONDS)
        trial = await self._scoring.run(number)
        await self._record.record(number, trial)
        self._finished(number, trial)
        return trial.passed
