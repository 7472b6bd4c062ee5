"""Starting a run. If the run names a tool or a chain that the worker lacks, it may wait for a newer worker."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from temporalio.exceptions import ActivityError

from hardwon.core import payloads
from hardwon.core.failures import FailureKind
from hardwon.core.payloads import RunState, StartRun
from hardwon.workflows import activity_options
from hardwon.workflows.local_activities import LocalActivities
from hardwon.workflows.run_context import upsert_memo

_LONGEST_REASON = 300


async def start_run(request: StartRun, local: LocalActivities, is_cancelled: Callable[[], bool]) -> RunState:
    """Run the activity `start_run`. While it waits for a newer worker, the memo says why, and it can be cancelled."""
    try:
        return await local.execute(payloads.START_RUN, request, RunState)
    except ActivityError as error:
        fault = activity_options.fault_of(error)
        if fault.type != FailureKind.NEEDS_ANOTHER_WORKER or is_cancelled():
            raise
    upsert_memo(waiting=[f"a newer worker: {fault.message[:_LONGEST_REASON]}"])
    starting = activity_options.start(payloads.START_RUN, replace(request, waiting=True), RunState)
    while not (starting.done() or is_cancelled()):
        await activity_options.wait(lambda: starting.done() or is_cancelled())
    starting.cancel()
    try:
        return await starting
    finally:
        upsert_memo(waiting=[])
