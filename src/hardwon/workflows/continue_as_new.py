"""Continue-as-new: moving a long run to a fresh Temporal history.

When the history is full, every frame stops before its next call and reports that it is suspended. The workflow then
passes its RunState to the next Temporal run, which runs the same frames again from where they stopped.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import NoReturn

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from hardwon.core.failures import FailureKind
from hardwon.core.payloads import RunState
from hardwon.workflows.sync import Projector


def is_due(state: RunState, *, made_progress: bool) -> bool:
    """Return whether the run should continue as new. A run must make progress first, or it could do so for ever."""
    info = workflow.info()
    is_full = info.get_current_history_length() > state.history_events or info.is_continue_as_new_suggested()
    return is_full and made_progress


async def prepare(projectors: Iterable[Projector]) -> None:
    """Stop writing to the sinks. The positions that a sink still lacks stay in the run's state."""
    await asyncio.gather(*(projector.stop() for projector in projectors))


def hand_over(state: RunState) -> NoReturn:
    """End this Temporal run, and start the next one with the run's state."""
    state.parked_by = workflow.info().run_id
    workflow.continue_as_new(args=[None, state])


def check_carried_state(state: RunState) -> None:
    """Fail the workflow if its second argument came from a client, and not from the previous Temporal run."""
    if state.parked_by != workflow.info().continued_run_id:
        message = 'ChainWorkflow takes one input. Give it an object such as {"request": "What is 17*23?"}.'
        raise ApplicationError(message, type=FailureKind.BAD_INPUT, non_retryable=True)
