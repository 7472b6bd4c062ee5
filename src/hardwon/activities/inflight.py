"""Keeping an activity's work going after the attempt that started it has ended.

Temporal ends an attempt when it misses the attempt's heartbeats, and an outage is enough for that. An attempt also
ends when its workflow continues as new, and a local activity ends after a moment. The work goes on as a task of the
worker, and the next attempt attaches to that task.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from cachetools import TTLCache
from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

from hardwon.core.failures import FailureKind
from hardwon.core.payloads import STILL_RUNNING

T = TypeVar("T")

LOCAL_LIMIT = 1.0
"""Seconds for which a local activity waits for its work."""
_PAUSES, _PAUSE = 10, 0.01
"""How long a local activity waits for a tool. On a busy worker the pauses stretch, as the tool's own time does."""
_WATCH_EVERY = 2.0
_GOING_ON = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_BENIGN = ApplicationErrorCategory.BENIGN
"""The category of routine errors, which the SDK does not log as failures."""

_too_slow: ContextVar[asyncio.Future[None] | None] = ContextVar("hardwon_too_slow", default=None)


@dataclass
class _Flight:
    task: asyncio.Task[Any]
    interrupted_with: str | None
    """The run whose interruption cancels the task, or None if the task must finish."""
    watcher: asyncio.Task[None] | None = None
    """While no attempt is attached, the task that cancels the work if its workflow ends."""


class InFlightCalls:
    """The work that one worker has in flight, each under a key that names its run and position."""

    def __init__(self) -> None:
        self._flights: dict[str, _Flight] = {}
        self._unseen_errors: TTLCache[str, BaseException] = TTLCache(1000, ttl=_WATCH_EVERY)
        """The errors of work that failed between two attempts. One may say how long the next must wait."""
        self._interrupted: TTLCache[str | None, bool] = TTLCache(10_000, ttl=60)

    def __contains__(self, key: str) -> bool:
        return key in self._flights or key in self._unseen_errors

    def __len__(self) -> int:
        return len(self._flights)

    def interruptible_runs(self) -> set[str]:
        return {flight.interrupted_with for flight in self._flights.values() if flight.interrupted_with}

    def start(
        self, key: str, call: Callable[[], Coroutine[Any, Any, Any]], interrupted_with: str | None = None
    ) -> _Flight:
        """Start the work with this key, unless it is in flight."""
        if (flight := self._flights.get(key)) is None:
            flight = self._flights[key] = _Flight(asyncio.create_task(call()), interrupted_with)
            flight.task.add_done_callback(lambda _: self._forget(key))
        return flight

    async def join(self, key: str, call: Callable[[], Coroutine[Any, Any, T]], interrupted_with: str | None) -> T:
        """Await the work with this key, and start it first if it is not in flight.

        The work is cancelled only if its run is interrupted or its workflow has ended, and not when this attempt ends.
        """
        too_slow = asyncio.get_running_loop().create_future() if activity.info().is_local else None
        if error := self._unseen_errors.pop(key, None):
            raise error
        # An attempt may have been on its way when the run was interrupted.
        if key not in self._flights and interrupted_with in self._interrupted:
            raise _stopped(for_good=True)
        _too_slow.set(too_slow)
        flight = self.start(key, call, interrupted_with)
        task = flight.task
        if flight.watcher:
            flight.watcher.cancel()
            flight.watcher = None
        try:
            if too_slow:
                await asyncio.wait([task, too_slow], timeout=LOCAL_LIMIT, return_when=asyncio.FIRST_COMPLETED)
            else:
                await asyncio.wait([task])
        except asyncio.CancelledError:
            details = activity.cancellation_details()
            # A local activity is cancelled when its workflow leaves the worker's cache, which must not stop the work.
            if details and details.cancel_requested and not too_slow:
                task.cancel()
                await asyncio.wait([task])
            _watch(flight)
            if details and details.not_found:
                raise ApplicationError("The attempt is over.", category=_BENIGN) from None
            raise
        if not task.done():
            _watch(flight)
            raise left_to_regular_activity()
        if task.cancelled():
            raise _stopped(for_good=interrupted_with in self._interrupted)
        result: T = task.result()
        return result

    async def finish(self, key: str) -> None:
        """Give the work with this key a moment to end, if it is in flight, and then cancel it."""
        if flight := self._flights.get(key):
            await asyncio.wait([flight.task], timeout=LOCAL_LIMIT / 2)
            flight.task.cancel()

    async def interrupt(self, execution: str) -> None:
        """Cancel a run's calls, let no more begin, and wait a moment for them to stop."""
        tasks = [flight.task for flight in self._flights.values() if flight.interrupted_with == execution]
        if execution not in self._interrupted:
            self._interrupted[execution] = True
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=LOCAL_LIMIT / 2)

    async def drain(self, timeout: float) -> None:
        """Give the work in flight `timeout` seconds to reach the journal, and then cancel it."""
        if self._flights and timeout > 0:
            await asyncio.wait([flight.task for flight in self._flights.values()], timeout=timeout)
        for flight in self._flights.values():
            flight.task.cancel()

    def _forget(self, key: str) -> None:
        flight = self._flights.pop(key)
        error = None if flight.task.cancelled() else flight.task.exception()
        if flight.watcher:
            flight.watcher.cancel()
            if error:
                self._unseen_errors[key] = error


def left_to_regular_activity() -> ApplicationError:
    """Return the error with which a local activity makes its workflow start a regular one."""
    return ApplicationError("A regular activity takes over.", type=STILL_RUNNING, category=_BENIGN)


def _stopped(*, for_good: bool) -> ApplicationError:
    kind = FailureKind.CANCELLED
    return ApplicationError("The call was stopped.", type=kind, non_retryable=for_good, category=_BENIGN)


@contextmanager
def hand_over_if_slow() -> Iterator[None]:
    """Mark a block that may take any time, so that a local activity waits only briefly for it."""

    async def give_up(too_slow: asyncio.Future[None]) -> None:
        for _ in range(_PAUSES):
            await asyncio.sleep(_PAUSE)
        if not too_slow.done():
            too_slow.set_result(None)

    too_slow = _too_slow.get()
    timer = asyncio.create_task(give_up(too_slow)) if too_slow else None
    try:
        yield
    finally:
        if timer:
            timer.cancel()


def _watch(flight: _Flight) -> None:
    if not flight.task.done() and flight.watcher is None:
        flight.watcher = asyncio.create_task(_stop_with_workflow(flight.task))


async def _stop_with_workflow(call: asyncio.Task[Any]) -> None:
    """Cancel a call once its workflow has ended, and has not just continued as new.

    This polls, as a terminated workflow sends no cancellation, and a later attempt may be on another worker.
    """
    client, info = activity.client(), activity.info()
    id, first_run = info.workflow_id or "", None
    if info.is_local:
        await asyncio.sleep(_WATCH_EVERY)  # most often the regular activity attaches at once
    while True:
        try:
            if first_run is None:
                own = await client.get_workflow_handle(id, run_id=info.workflow_run_id).describe()
                first_run = own.raw_info.first_run_id
            latest = await client.get_workflow_handle(id).describe()
            # A retry of the run has the same workflow id, but another first run.
            if latest.status not in _GOING_ON or latest.raw_info.first_run_id != first_run:
                break
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                break
        await asyncio.sleep(_WATCH_EVERY)
    call.cancel()
