"""What only Temporal knows of an unfinished run: the outages that it waits out, and a pending cancellation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from temporalio.client import Client

from hardwon.journal import waits
from hardwon.journal.journal import RunJournal
from hardwon.temporal import lookup


@dataclass(frozen=True)
class WorkflowState:
    outages: Sequence[str] = ()
    """The outages and the sleeps that the run is waiting out, in words."""
    cancelling: bool = False
    """Whether someone has asked for the run to be cancelled."""


async def read_workflow_state(temporal: Client, run: RunJournal, workflow_id: str) -> WorkflowState:
    """Read a run's state from its workflow.

    The memo lists requests too. They are left out, because the journal has more about them and is more current.
    """
    if (workflow := await lookup.newest_run(temporal, workflow_id, run.execution)) is None:
        return WorkflowState()
    reasons = (await lookup.read_memo(workflow)).waiting
    for_requests = await waits.memo_reasons(run) if reasons else set()
    return WorkflowState(
        [reason for reason in reasons if reason not in for_requests],
        workflow.raw_description.workflow_extended_info.cancel_requested,
    )
