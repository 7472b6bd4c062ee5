"""The timeouts and retry policy with which workflows start activities, and how workflows wait."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from hardwon.core.failures import FailureKind
from hardwon.core.payloads import CALL_HEARTBEAT_TIMEOUT, Fault

T = TypeVar("T")

UNDECODABLE = (RuntimeError, TypeError, ValueError, KeyError)
"""The errors that undecodable input raises. Unless they fail the workflow, Temporal retries its task for ever."""

# Attempts are unlimited here, since a crash or a pause uses one up. Each activity limits its own retries.
_RETRY = RetryPolicy(
    initial_interval=timedelta(seconds=0.2), backoff_coefficient=1.5, maximum_interval=timedelta(seconds=3)
)


def start(
    name: str, argument: Any, result: type[T], *, summary: str | None = None, is_call: bool = False
) -> workflow.ActivityHandle[T]:
    """Start an activity. Its timeout is long, because missed heartbeats are what reveal a dead worker.

    A model call or a tool call may be slow, and each heartbeat costs an action. So its heartbeats are rare, and the
    journal tells other workers sooner that it is lost or interrupted.
    """
    return workflow.start_activity(
        name,
        argument,
        result_type=result,
        start_to_close_timeout=timedelta(days=2),
        heartbeat_timeout=CALL_HEARTBEAT_TIMEOUT if is_call else timedelta(seconds=3),
        retry_policy=_RETRY,
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        summary=summary,
    )


def fault_of(error: ActivityError) -> Fault:
    """Return the fault that ends a run whose activity failed for good."""
    cause = error.cause
    if isinstance(cause, ApplicationError):
        return Fault(cause.type or FailureKind.ACTIVITY_ERROR, cause.message, teaches=False)
    return Fault(type(cause or error).__name__, str(cause or error), teaches=False)


async def wait(condition: Callable[[], bool], timeout: float | None = None) -> bool:
    """Wait for a condition, and return False if the timeout passed first.

    The SDK may end the wait early when the workflow is cancelled. That is ignored here, because ChainWorkflow alone
    handles cancellation, so a caller must check its condition again.
    """
    try:
        with suppress(asyncio.CancelledError):
            await workflow.wait_condition(condition, timeout=timeout)
    except TimeoutError:
        return False
    return True
