"""A handle on one run."""

from __future__ import annotations

import asyncio
import logging
from dataclasses import dataclass, replace
from typing import Any

from temporalio.client import Client as TemporalClient, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import ApplicationError, CancelledError, TerminatedError, TimeoutError
from temporalio.service import RPCError, RPCStatusCode

from hardwon.core import ids
from hardwon.core.errors import HardwonError
from hardwon.core.records import RunEnd
from hardwon.core.result import ChainFailed, ErrorInfo, Result
from hardwon.journal.journal import Journal
from hardwon.worker import executions

_FINAL = {
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
}

log = logging.getLogger("hardwon")


@dataclass(frozen=True)
class RunHandle:
    id: str
    """The execution id."""
    workflow_id: str
    task_queue: str
    _temporal: TemporalClient
    _journal: Journal
    _run_id: str | None
    """A Temporal run of this execution, or None if Temporal no longer has any."""

    async def result(self) -> Result:
        """Wait for the run, through any outage of Temporal. Raises ChainFailed unless it completes."""
        result = await self.outcome()
        if result.status != "completed":
            raise ChainFailed(result)
        return result

    async def outcome(self) -> Result:
        """Wait for the run, and return how it ended."""
        result = await self._from_temporal() if self._run_id else None
        if result and (result.answer is not None or (result.duration_ms and result.status == "failed")):
            return result
        run = self._journal.run(self.id)
        if end := await run.get(ids.RUN_END, RunEnd, fresh=True):
            return Result.of(await run.start(), end, await run.text(end.answer) if end.answer else None)
        if result is None:
            raise HardwonError(f"Neither Temporal nor the journal has the end of {self.id}. Check TEMPORAL_ADDRESS.")
        if result.status == "completed":
            raise HardwonError(
                f"The answer of {self.id} is too large for Temporal, and is not in the journal at "
                f"{self._journal.store.location}. Set HARDWON_STORE as the workers have it."
            )
        return result

    async def progress(self) -> dict[str, Any]:
        """Ask the run's worker for its step, turn, tokens and what it waits for."""
        progress: dict[str, Any] = await (await self._current()).query("progress")
        return progress

    async def cancel(self) -> None:
        """Ask the run to stop. Its worker stops the calls under way and records it as cancelled."""
        await (await self._current(pinned=False)).cancel()

    async def _current(self, *, pinned: bool = True) -> WorkflowHandle[Any, Any]:
        run = await executions.newest_run(self._temporal, self.workflow_id, self.id)
        if run is None:
            raise HardwonError(f"Temporal no longer has {self.id}. `hardwon show {self.id}` has its record.")
        if pinned or run.close_time:
            return self._temporal.get_workflow_handle(self.workflow_id, run_id=run.run_id)
        return self._temporal.get_workflow_handle(self.workflow_id, first_execution_run_id=run.raw_info.first_run_id)

    async def _from_temporal(self) -> Result | None:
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
                if error.status in _FINAL:
                    raise
                if not warned:
                    log.warning("Temporal does not answer. The run goes on when it is back.")
                warned = True
                await asyncio.sleep(0.5)

    def _failure(self, cause: BaseException) -> Result:
        bare = Result(self.id, self.workflow_id, "failed")
        if isinstance(cause, ApplicationError) and cause.details:
            return Result.from_dict(cause.details[0])
        if isinstance(cause, CancelledError):
            return replace(bare, status="cancelled")
        kinds = {TerminatedError: "Terminated", TimeoutError: "TimedOut"}
        kind = kinds.get(type(cause)) or getattr(cause, "type", None) or type(cause).__name__
        return replace(bare, error=ErrorInfo(str(kind), str(cause)))
