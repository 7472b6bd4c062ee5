"""Calls that outlive the activity attempt that started them.

An attempt ends when Temporal misses its heartbeats, which a few seconds without Temporal are enough for.
The call goes on as a task of the worker, and the next attempt attaches to it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

T = TypeVar("T")


class InFlightCalls:
    def __init__(self) -> None:
        self._calls: dict[str, asyncio.Task[Any]] = {}
        self._watchers: dict[str, asyncio.Task[None]] = {}

    async def join(self, key: str, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if (task := self._calls.get(key)) is None:
            task = self._calls[key] = asyncio.create_task(call())
            task.add_done_callback(lambda _: self._landed(key))
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            details = activity.cancellation_details()
            if details and details.cancel_requested:
                task.cancel()
                await asyncio.wait([task])
            elif not task.done() and key not in self._watchers:
                self._watchers[key] = asyncio.create_task(_stop_with_workflow(task))
            raise
        result: T = task.result()
        return result

    async def drain(self, timeout: float) -> None:
        """Give the calls under way time to reach the journal, then drop them."""
        if self._calls and timeout > 0:
            await asyncio.wait(self._calls.values(), timeout=timeout)
        for task in self._calls.values():
            task.cancel()

    def _landed(self, key: str) -> None:
        task = self._calls.pop(key)
        if not task.cancelled():
            task.exception()  # with no attempt attached, the next one meets the error afresh
        if watcher := self._watchers.pop(key, None):
            watcher.cancel()


async def _stop_with_workflow(call: asyncio.Task[Any]) -> None:
    """A terminated workflow sends no cancellation. Its activities only find that they are gone."""
    info = activity.info()
    workflow = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
    while True:
        try:
            if (await workflow.describe()).status != WorkflowExecutionStatus.RUNNING:
                break
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                break
        await asyncio.sleep(2)
    call.cancel()
