"""A project's schedules, each with its last and its next run."""

from __future__ import annotations

from dataclasses import dataclass

from temporalio.client import (
    Client,
    ScheduleActionExecutionStartWorkflow,
    ScheduleActionResult,
    WorkflowExecutionStatus,
)

from hardwon.core import queues
from hardwon.core.inputs import DEFAULT_CHAIN
from hardwon.core.position import RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart
from hardwon.journal.journal import Journal
from hardwon.settings.loading import Settings
from hardwon.temporal import lookup, schedules
from hardwon.util.text import iso
from hardwon.views.status import RunStatus, read_state


@dataclass(frozen=True)
class ScheduledRun:
    """The run that a schedule started, or that run's latest retry."""

    id: str
    time: str
    """When the schedule started it."""
    status: RunStatus


@dataclass(frozen=True)
class ScheduleSummary:
    """One schedule of hardwon.toml."""

    name: str
    cron: str
    chain: str
    state: str
    """`active`, `paused` in Temporal, or `not created` until a worker has started with this schedule."""
    last_run: ScheduledRun | None = None
    next_run: str | None = None
    skipped: int = 0
    """How many times the schedule started no run, because the run before had not ended."""


async def list_schedules(client: Client, journal: Journal, settings: Settings) -> list[ScheduleSummary]:
    """Return the schedules of hardwon.toml, with what Temporal knows of each."""
    found = []
    for name, entry in settings.file.schedules.items():
        written = name, entry.cron, entry.chain or DEFAULT_CHAIN
        described = await schedules.describe(client, queues.chain_schedule(settings.project, name))
        if described is None:
            found.append(ScheduleSummary(*written, "not created"))
            continue
        info, paused = described.info, described.schedule.state.paused
        last = await _run_of(client, journal, info.recent_actions[-1]) if info.recent_actions else None
        upcoming = iso(info.next_action_times[0].timestamp()) if info.next_action_times and not paused else None
        state = "paused" if paused else "active"
        found.append(ScheduleSummary(*written, state, last, upcoming, info.num_actions_skipped_overlap))
    return found


async def _run_of(client: Client, journal: Journal, action: ScheduleActionResult) -> ScheduledRun | None:
    """Return the run that a schedule's action started, or None if that run has been deleted."""
    assert isinstance(action.action, ScheduleActionExecutionStartWorkflow)
    workflow_id, time = action.action.workflow_id, iso(action.started_at.timestamp())
    if workflow := await lookup.describe(client, workflow_id):
        execution = (await lookup.read_memo(workflow)).execution
        if await journal.run(execution).get(RUN_START, RunStart, fresh=True) is None:
            is_queued = workflow.status == WorkflowExecutionStatus.RUNNING
            return ScheduledRun(execution, time, "queued" if is_queued else "failed")
    elif start := await journal.run_with_id(workflow_id):
        execution = start.execution
    else:
        return None
    run = journal.run(execution)
    return ScheduledRun(execution, time, (await read_state(run, await run.get(RUN_END, RunEnd), None)).status)
