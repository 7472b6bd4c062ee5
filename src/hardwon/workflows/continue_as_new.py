"""Continue-as-new: moving a long run to a fresh Temporal history.

When the history is full, every frame stops before its next call and reports that it is suspended. The workflow then
passes its RunState to the next Temporal run, which runs the same frames again from where they stopped.

A slow model call or tool call is not waited for. It goes on in its worker, and its frame attaches to it again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING, NoReturn

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from hardwon.core.failures import FailureKind
from hardwon.core.payloads import RunState
from hardwon.workflows import activity_options
from hardwon.workflows.sync import Projector

if TYPE_CHECKING:
    from hardwon.workflows.run_context import RunContext

_GRACE = 1.0
"""Seconds that the calls in flight get to end, before the run continues as new without them."""


def is_due(state: RunState, *, made_progress: bool) -> bool:
    """Return whether the run should continue as new. A run must make progress first, or it could do so for ever."""
    info = workflow.info()
    is_full = info.get_current_history_length() > state.history_events or info.is_continue_as_new_suggested()
    return is_full and made_progress


async def prepare(projectors: Iterable[Projector]) -> None:
    """Stop writing to the sinks. The positions that a sink still lacks stay in the run's state."""
    await asyncio.gather(*(projector.stop() for projector in projectors))


async def leave_slow_calls(run: RunContext) -> None:
    """Wait until only calls in flight keep the run from continuing as new, and then let it do so without them."""
    # A call that was carried over from the previous history has had its grace period already.
    known_slow = {frame for frame in run.frames.values() if frame.calling}

    def is_held_up() -> bool:
        return bool(run.calling) and not run.halted and run.should_stop

    while not is_held_up():
        await activity_options.wait(is_held_up)
    if workflow.patched("hand-over-calls"):
        if not run.calling <= known_slow:
            await activity_options.wait(lambda: run.calling <= known_slow, _GRACE)
        if is_held_up():
            await prepare(run.projectors)
            run.leaves_calls = True


def hand_over(state: RunState) -> NoReturn:
    """End this Temporal run, and start the next one with the run's state."""
    state.parked_by = workflow.info().run_id
    workflow.continue_as_new(args=[None, state])


def check_carried_state(state: RunState) -> None:
    """Fail the workflow if its second argument came from a client, and not from the previous Temporal run."""
    if state.parked_by != workflow.info().continued_run_id:
        message = 'ChainWorkflow takes one input. Give it an object such as {"request": "What is 17*23?"}.'
        raise ApplicationError(message, type=FailureKind.BAD_INPUT, non_retryable=True)
