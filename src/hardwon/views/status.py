"""The status of a run, and of its steps and calls. The CLI, `--json`, the SDK's list and the dashboard all use this.

The graph stores "running" for every run that has not ended, because a request expires and a process dies without
any write. Whether such a run is waiting or paused is worked out here, each time that it is shown.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from hardwon.core.position import Kind, Position
from hardwon.core.records import RunEnd, Status, StepEnd
from hardwon.journal import waits
from hardwon.journal.journal import RunJournal
from hardwon.journal.locks import RunLocks
from hardwon.journal.threads import retry_of
from hardwon.journal.waits import Wait

RunStatus = Literal["queued", "running", "waiting", "paused", Status, "recovered", "damaged"]
"""A run is "waiting" while it has an open request, and otherwise "paused" if the foreground process that
served it on this machine has stopped. A failed run is "recovered" once a retry has taken it over. Only a step is
"skipped". Lists say "queued" of a run that no worker has begun, and "damaged" of a run that cannot be read."""


def run_status(end: RunEnd | StepEnd | None, *, waiting: bool, paused: bool) -> RunStatus:
    """Return the status of a run or a step. An end counts first, then an open request, then a pause."""
    if end:
        return end.status
    if waiting:
        return "waiting"
    return "paused" if paused else "running"


@dataclass(frozen=True)
class RunState:
    """Everything that decides a run's status, as it was read at one moment."""

    end: RunEnd | None
    waits: Sequence[Wait] = ()
    """The requests for approval, for an answer or for an event that are neither answered nor expired."""
    paused: bool = False
    retried_by: str | None = None
    """The run that retried this run, or its failed items."""

    @property
    def status(self) -> RunStatus:
        if self.retried_by and self.end and self.end.status == "failed":
            return "recovered"
        return run_status(self.end, waiting=bool(self.waits), paused=self.paused)

    def status_of(self, position: Position, end: StepEnd | None = None) -> RunStatus:
        """Return the status of a step, or of a call that has no result. A step waits if anything inside it does."""
        if self.end and not end:
            return "cancelled"
        return run_status(end, waiting=position in self._waiting, paused=self.paused)

    @cached_property
    def _waiting(self) -> set[Position]:
        """The calls and steps that wait, with the steps and the calls that contain them."""
        subjects = {Position(wait.call).subject for wait in self.waits}
        frames = {frame for subject in subjects for frame in (subject.frame, *subject.frame.ancestors)}
        callers = {frame.calling_tool for frame in frames if frame.kind is Kind.CALLED_CHAIN}
        return subjects | frames | callers


async def read_state(
    run: RunJournal, end: RunEnd | None, locks: RunLocks | None, stored: Collection[Position] | None = None
) -> RunState:
    """Read which run retried an ended run, or what an unfinished run waits for and whether it is paused.

    Without `locks`, no run counts as paused.
    A caller that has already listed the run's positions passes them as `stored`, which saves a second listing.
    """
    if end:
        return RunState(end, retried_by=await retry_of(run.journal, run.execution))
    paused = locks is not None and locks.is_paused(run.execution)
    return RunState(None, await waits.waiting(run, stored), paused)
