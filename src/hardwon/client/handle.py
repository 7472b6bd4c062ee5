"""RunHandle, through which a caller waits for, watches, answers and cancels one run."""

from __future__ import annotations

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

from temporalio.client import Client as TemporalClient, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import ApplicationError, CancelledError, TerminatedError, TimeoutError
from temporalio.service import RPCError, RPCStatusCode

from hardwon.core.events import RUN_ENDED, Event
from hardwon.core.failures import FailureKind
from hardwon.core.position import CANCELLED, RUN_END, RUN_START
from hardwon.core.records import Mark, RunEnd
from hardwon.core.result import ChainFailed, ErrorInfo, Result
from hardwon.errors import HardwonError, UsageError
from hardwon.journal import waits
from hardwon.journal.events import EventReader
from hardwon.journal.finalize import close_run
from hardwon.journal.journal import Journal
from hardwon.journal.waits import Wait
from hardwon.learning.feedback import FeedbackOptions, FeedbackResult, give as give_feedback
from hardwon.learning.index import Index
from hardwon.temporal import lookup, lost_runs
from hardwon.temporal.answers import Recipient, Reply
from hardwon.util.text import iso, shorten

_POLL_SECONDS = 0.1
_LOST = "Check TEMPORAL_ADDRESS. If Temporal has lost its data, run `hardwon recover`."
FINAL_STATUSES = {
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
}
"""The Temporal errors that will not go away if the call is tried again."""

log = logging.getLogger("hardwon")


@dataclass(frozen=True)
class RunHandle:
    """A reference to one run. `Client.start`, `Client.get` and `Client.fork` return one."""

    id: str
    """The execution id."""
    workflow_id: str
    task_queue: str
    _temporal: TemporalClient
    _journal: Journal
    _run_id: str | None
    """The id of one Temporal run of this execution, or None if Temporal no longer has any."""
    _index: Callable[[], Index | None] = field(default=lambda: None, compare=False, repr=False)
    """Opens the graph for feedback. Without it, a worker projects the feedback."""

    async def result(self) -> Result:
        """Wait for the run, through any outage of Temporal. Raises ChainFailed unless it completes."""
        result = await self.outcome()
        if result.status != "completed":
            raise ChainFailed(result)
        return result

    async def outcome(self) -> Result:
        """Wait for the run and return its result, whether it completed, failed or was cancelled."""
        result = await self._from_temporal() if self._run_id else None
        if result and (result.answer is not None or (result.duration_ms and result.status == "failed")):
            return result
        run = self._journal.run(self.id)
        if end := await run.get(RUN_END, RunEnd, fresh=True):
            return await run.result(await run.start(), end)
        if result is None:
            raise HardwonError(f"Neither Temporal nor the journal has the end of {self.id}. {_LOST}")
        if result.status == "completed":
            raise HardwonError(
                f"The answer of {self.id} is too large for Temporal, and is not in the journal at "
                f"{self._journal.store.location}. Set HARDWON_STORE as the workers have it."
            )
        return result

    async def ended(self) -> Result | None:
        """Return the run's result if the run has ended, and None if it is still running."""
        run = await lookup.newest_run(self._temporal, self.workflow_id, self.id)
        return None if run and run.status == WorkflowExecutionStatus.RUNNING else await self.outcome()

    async def progress(self) -> dict[str, Any]:
        """Ask the run's worker for its step, turn, tokens and what it waits for."""
        progress: dict[str, Any] = await (await self._current()).query("progress")
        return progress

    async def events(self, after: int | str | None = None) -> AsyncIterator[Event]:
        """Yield the run's events from the start, or those after an event's id, until `run_ended`."""
        if not re.fullmatch(r"\d{0,18}", str(after or "")):
            raise UsageError(f"{shorten(str(after), 40)!r} is not an event's id. Give the last one received, or none.")
        reader, ending = EventReader(self._journal.run(self.id)), asyncio.create_task(self.outcome())
        try:
            while True:
                has_ended, began = ending.done(), time.monotonic()
                for event in (events := await reader.more()):
                    if event.id > int(after or 0):
                        yield event
                    if event.type == RUN_ENDED:
                        await asyncio.wait([ending])  # the workflow ends once the run is in the graph
                        return
                if has_ended and not events:
                    # The journal has no end: the input was bad, or the workflow was terminated.
                    if (last := reader.count + 1) > int(after or 0):
                        yield Event(last, RUN_ENDED, iso(time.time()), data=ending.result().to_dict())
                    return
                if not events:
                    await asyncio.wait([ending], timeout=min(2.0, max(_POLL_SECONDS, 10 * (time.monotonic() - began))))
        finally:
            if not ending.cancel():
                ending.exception()

    async def waits(self) -> list[Wait]:
        """Return the approvals, answers and events that the run waits for. This works while no worker is running."""
        return await waits.waiting(self._journal.run(self.id))

    async def approvals(self) -> list[Wait]:
        """Return the calls that are waiting for approval."""
        return waits.approvals_among(await self.waits())

    async def approve(
        self,
        call: str | None = None,
        *,
        arguments: Mapping[str, Any] | None = None,
        by: str | None = None,
        reason: str = "",
    ) -> str:
        """Approve a waiting call, and return its name. If several calls are waiting, `call` must name one.

        With `arguments`, the tool runs with those in place of all that were proposed.
        """
        return await self._recipient.reply(Reply("approved", arguments, by, reason), call)

    async def reject(self, call: str | None = None, *, by: str | None = None, reason: str = "") -> str:
        """Reject a waiting call or decline a question, and return its name."""
        return await self._recipient.reply(Reply("rejected", None, by, reason), call)

    async def answer(self, value: Any, call: str | None = None, *, by: str | None = None) -> str:
        """Answer a question, and return its name. Raises UsageError if the value does not fit the question's type."""
        return await self._recipient.reply(Reply("answered", value, by), call)

    async def resolve(self, result: Any, call: str | None = None, *, by: str | None = None, reason: str = "") -> str:
        """Settle a call in doubt as done, with this result, and return its name. The tool is not run again."""
        return await self._recipient.reply(Reply("resolved", result, by, reason), call)

    async def send(self, name: str, value: Any = None, *, by: str | None = None) -> None:
        """Send an event. The run keeps it until a wait for that name takes it."""
        await self._recipient.send(name, value, by)

    async def feedback(self, score: float, **options: Unpack[FeedbackOptions]) -> FeedbackResult:
        """Score the ended run from 0 (wrong) to 1 (right). This replaces any earlier feedback on the run."""
        return await give_feedback(self._index(), self._journal, self.id, score, options)

    async def cancel(self) -> None:
        """Ask the run to stop. Its worker stops the calls under way and records it as cancelled.

        A run that Temporal has lost has no workflow to do that, so it is recorded as cancelled here.
        """
        if await lost_runs.find(self._temporal, run := self._journal.run(self.id)):
            await close_run(run, cancelled=True)
            return
        await (await self._current(pinned=False)).cancel()
        if await run.stored(RUN_START):  # so that the run stays cancelled if Temporal loses its data
            await run.claim(CANCELLED, Mark())

    @property
    def _recipient(self) -> Recipient:
        return Recipient(self._temporal, self._journal.run(self.id), self.workflow_id)

    async def _current(self, *, pinned: bool = True) -> WorkflowHandle[Any, Any]:
        """Return Temporal's handle on the newest run. Unless `pinned`, the handle follows a continue-as-new."""
        run = await lookup.newest_run(self._temporal, self.workflow_id, self.id)
        if run is None:
            raise HardwonError(f"Temporal no longer has {self.id}. `hardwon show {self.id}` has its record.")
        if pinned or run.close_time:
            return self._temporal.get_workflow_handle(self.workflow_id, run_id=run.run_id)
        return self._temporal.get_workflow_handle(self.workflow_id, first_execution_run_id=run.raw_info.first_run_id)

    async def _from_temporal(self) -> Result | None:
        """Wait for the workflow's result through any outage. Return None if Temporal no longer has the workflow."""
        workflow = self._temporal.get_workflow_handle(self.workflow_id, run_id=self._run_id)
        warned = False
        while True:
            try:
                return Result.from_dict(await workflow.result())
            except WorkflowFailureError as error:
                return self._failure(error.cause)
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    return None
                if error.status in FINAL_STATUSES:
                    raise
                if not warned:
                    log.warning("Temporal does not answer. The run goes on when it is back.")
                warned = True
                await asyncio.sleep(0.5)

    def _failure(self, cause: BaseException) -> Result:
        """Turn the error with which the workflow failed into a result."""
        bare = Result(self.id, self.workflow_id, "failed")
        if isinstance(cause, ApplicationError) and cause.details:
            return Result.from_dict(cause.details[0])
        if isinstance(cause, CancelledError):
            return replace(bare, status="cancelled")
        kinds = {TerminatedError: FailureKind.TERMINATED, TimeoutError: FailureKind.TIMED_OUT}
        kind = kinds.get(type(cause)) or getattr(cause, "type", None) or type(cause).__name__
        return replace(bare, error=ErrorInfo(str(kind), str(cause)))
