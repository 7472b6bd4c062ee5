"""How workflows call activities."""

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
from hardwon.core.payloads import Fault

T = TypeVar("T")

UNDECODABLE = (RuntimeError, TypeError, ValueError, KeyError)
"""What input that cannot be decoded raises. Unless these fail a workflow, it would run for ever."""

# A crash or a pause spends an attempt, so attempts are not counted here. Each activity bounds its own work.
_RETRY = RetryPolicy(
    initial_interval=timedelta(seconds=0.2), backoff_coefficient=1.5, maximum_interval=timedelta(seconds=3)
)


def start(name: str, argument: Any, result: type[T], *, summary: str | None = None) -> workflow.ActivityHandle[T]:
    """Heartbeats, not the long timeout, tell a dead worker from a slow call."""
    return workflow.start_activity(
        name,
        argument,
        result_type=result,
        start_to_close_timeout=timedelta(days=2),
        heartbeat_timeout=timedelta(seconds=3),
        retry_policy=_RETRY,
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        summary=summary,
    )


def fault_of(error: ActivityError) -> Fault:
    cause = error.cause
    if isinstance(cause, ApplicationError):
        return Fault(cause.type or FailureKind.ACTIVITY_ERROR, cause.message, teaches=False)
    return Fault(type(cause or error).__name__, str(cause or error), teaches=False)


async def wait(condition: Callable[[], bool], timeout: float | None = None) -> bool:
    """Wait for a condition, and return False if the time ran out.

    The SDK may wake it early with the run's cancellation, which only the run itself acts on.
    """
    try:
        with suppress(asyncio.CancelledError):
            await workflow.wait_condition(condition, timeout=timeout)
    except TimeoutError:
        return False
    return True
