"""Trying an activity as a local activity first, which takes no round trip to Temporal and adds one event to history.

A local activity holds up its workflow task, and with it every signal and cancellation. So it gets only a moment. If
it needs longer or must be retried, the caller starts the same activity as a regular one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError, RetryState

from hardwon.core import payloads
from hardwon.workflows import activity_options

T = TypeVar("T")

_LONGEST_SERIES = 0.5
"""Seconds of local activities in a row, after which a regular activity ends the workflow task."""


@dataclass(frozen=True)
class Done(Generic[T]):
    """The result of a local activity that finished. It is wrapped because the result itself may be None."""

    result: T


class LocalActivities:
    """Runs one workflow's local activities, never two at once, since Temporal may replay those in another order."""

    def __init__(self, *, enabled: bool) -> None:
        self.is_busy = False
        self._enabled = enabled
        self._spent = 0.0
        """Seconds that the current series of local activities has taken."""
        self._slow_kinds: set[str] = set()

    def end_series(self) -> None:
        """End the series of local activities, because the workflow is about to wait for Temporal."""
        self._spent = 0

    async def attempt(
        self,
        name: str,
        argument: Any,
        result: type[T],
        *,
        summary: str | None = None,
        kind: str = "",
        is_stopped: Callable[[], bool] = lambda: False,
    ) -> Done[T] | None:
        """Return an activity's result, or None if a regular activity must do the work. Raises ActivityError.

        Once an activity of some `kind`, such as the call of one tool, has been slow, later ones are not tried.
        """
        if self._enabled and not self.is_busy and self._spent < _LONGEST_SERIES and kind not in self._slow_kinds:
            try:
                return Done(await self._run(name, argument, result, summary))
            except FailureError as error:
                failure = error.cause if isinstance(error, ActivityError) else error
                if isinstance(failure, ApplicationError):
                    if failure.non_retryable:
                        raise _as_from_regular(name) from failure
                    if failure.type == payloads.STILL_RUNNING and kind:
                        self._slow_kinds.add(kind)
                    if failure.next_retry_delay:
                        await activity_options.wait(is_stopped, failure.next_retry_delay.total_seconds())
        self.end_series()
        return None

    async def execute(self, name: str, argument: Any, result: type[T], *, summary: str | None = None) -> T:
        """Run an activity to its end, locally if that is quick enough."""
        done = await self.attempt(name, argument, result, summary=summary)
        return done.result if done else await activity_options.start(name, argument, result, summary=summary)

    async def _run(self, name: str, argument: Any, result: type[T], summary: str | None) -> T:
        self.is_busy, began = True, workflow.time()
        try:
            value: T = await workflow.execute_local_activity(
                name,
                argument,
                result_type=result,
                start_to_close_timeout=timedelta(minutes=1),
                retry_policy=RetryPolicy(maximum_attempts=1),
                summary=summary,
            )
            return value
        finally:
            self.is_busy = False
            self._spent += workflow.time() - began


def _as_from_regular(name: str) -> ActivityError:
    """Return the error that Temporal puts around a regular activity's failure, but not around a local one's."""
    return ActivityError(
        "Activity task failed",
        scheduled_event_id=0,
        started_event_id=0,
        identity="",
        activity_type=name,
        activity_id="",
        retry_state=RetryState.NON_RETRYABLE_FAILURE,
    )
