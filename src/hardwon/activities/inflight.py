"""Keeping a model call or a tool call going after the activity attempt that started it has ended.

Temporal ends an attempt when it misses the attempt's heartbeats, and a few seconds of outage are enough for that. An
attempt also ends when its workflow continues as new. The call goes on as a task of the worker, and the next attempt
attaches to that task.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

T = TypeVar("T")

_GOING_ON = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


class InFlightCalls:
    """The calls that one worker has in flight, each under a key that names its run and position."""

    def __init__(self) -> None:
        self._calls: dict[str, asyncio.Task[Any]] = {}
        self._watchers: dict[str, asyncio.Task[None]] = {}

    async def join(self, key: str, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Await the call with this key, and start it first if it is not in flight.

        The call is cancelled only if the workflow asks for that or has ended, and not when this attempt times out.
        """
        task = self._calls.get(key)
        if task is None:
            task = self._calls[key] = asyncio.create_task(call())
            task.add_done_callback(lambda _: self._forget(key))
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            details = activity.cancellation_details()
            if details and details.cancel_requested:
                task.cancel()
                await asyncio.wait([task])
            elif not task.done() and key not in self._watchers:
                self._watchers[key] = asyncio.create_task(_stop_with_workflow(task))
            if details and details.not_found:  # this is routine, so the SDK is told not to log it as a failure
                raise ApplicationError("The attempt is over.", category=ApplicationErrorCategory.BENIGN) from None
            raise
        result: T = task.result()
        return result

    async def drain(self, timeout: float) -> None:
        """Give the calls in flight `timeout` seconds to reach the journal, and then cancel them."""
        if self._calls and timeout > 0:
            await asyncio.wait(self._calls.values(), timeout=timeout)
        for task in self._calls.values():
            task.cancel()

    def _forget(self, key: str) -> None:
        task = self._calls.pop(key)
        if not task.cancelled():
            task.exception()  # marks an error as seen. If no attempt is attached, the next one makes the call again
        if watcher := self._watchers.pop(key, None):
            watcher.cancel()


async def _stop_with_workflow(call: asyncio.Task[Any]) -> None:
    """Cancel a call once its workflow has ended, and has not just continued as new.

    This polls, as a terminated workflow sends no cancellation, and a later attempt may be on another worker.
    """
    client, info = activity.client(), activity.info()
    id, first_run = info.workflow_id or "", None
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
        await asyncio.sleep(2)
    call.cancel()
