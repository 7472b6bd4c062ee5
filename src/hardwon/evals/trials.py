"""The activity that sees one trial through: it starts the case's run or finds it, waits, and scores it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from hardwon.activities.definitions import HEARTBEAT
from hardwon.activities.runtime import Runtime
from hardwon.client.client import Client
from hardwon.client.handle import RunHandle
from hardwon.core import evals, queues
from hardwon.core.evals import EvalPlan, Trial
from hardwon.core.failures import OUTAGES, SETUP_FAULTS, FailureKind
from hardwon.core.inputs import AnyInput, RetryInput
from hardwon.core.payloads import ITS_TIME
from hardwon.core.position import RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart, Usage
from hardwon.core.result import Result, milliseconds
from hardwon.errors import HardwonError
from hardwon.evals.design import Design
from hardwon.journal.evals import EvalJournal
from hardwon.journal.stores.base import StoreUnavailable
from hardwon.runner.foreground import Attend
from hardwon.temporal import lookup
from hardwon.temporal.launch import launch, new_execution_id, scope_facts
from hardwon.worker import housekeeping


class Trials:
    """`obstacle` gets the reason why the eval cannot go on for now. The trials then wait for a later process."""

    def __init__(
        self,
        client: Client,
        runtime: Runtime,
        design: Design,
        plan: EvalPlan,
        finished: Callable[[int, Trial], None],
        attend: Attend | None,
    ) -> None:
        self.obstacle: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._client = client
        self._runtime = runtime
        self._design = design
        self._plan = plan
        self._finished = finished
        self._attend = attend
        self._record = EvalJournal(client.journal, plan.id)
        self._begun: set[str] = set()
        self._tasks: dict[int, asyncio.Task[bool | None]] = {}

    @activity.defn(name=evals.RUN_TRIAL)
    async def run_trial(self, number: int) -> bool:
        """A trial outlives the attempt and the history that began it, as its scorer may be costly."""
        if (task := self._tasks.get(number)) is None:
            task = self._tasks[number] = asyncio.create_task(self._try(number))
            task.add_done_callback(lambda _: self._tasks.pop(number))
        try:
            while not (await asyncio.wait([task], timeout=HEARTBEAT))[0]:
                activity.heartbeat()
            passed = task.result()
        except asyncio.CancelledError:
            if (details := activity.cancellation_details()) and details.cancel_requested:
                raise
            passed = None
        if passed is None:
            # The reason may quote a case, so it stays out of Temporal's history.
            raise ApplicationError(
                "The trial must wait.", type=FailureKind.PAUSED, category=ApplicationErrorCategory.BENIGN
            )
        return passed

    def drop(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def _try(self, number: int) -> bool | None:
        try:
            return None if self.obstacle.done() else await self._run(number)
        except (RPCError, StoreUnavailable):
            return None
        except Exception as error:
            if not self.obstacle.done():
                reason = str(error) if isinstance(error, HardwonError) else f"{type(error).__name__}: {error}"
                self.obstacle.set_result(self._client.journal.scrub.error(reason))
            return None

    async def _run(self, number: int) -> bool:
        if earlier := await self._record.trials([number]):
            return earlier[number].passed
        case, given = self._design.input(self._plan, number)
        id = self._plan.workflow_id(number)
        result = await self._outcome(await self._find(id) or await self._start(given, id))
        if result.id not in self._begun and (_ran_out_of_time(result) or await self._is_blameless(result)):
            result = await self._outcome(await self._start(RetryInput(retry=result.id), id))
        if result.error and await self._is_blameless(result):
            raise HardwonError(f"{result.error.type}: {result.error.message}")
        await self._check_wanted()
        usage, took = await self._spent(result)
        trial = Trial(
            execution=result.id,
            passed=result.status == "completed" and await self._design.scorer.passes(result.answer or "", case),
            scorer=self._design.scorer.code,
            error=None
            if result.status == "completed"
            else result.error.type
            if result.error
            else FailureKind.CANCELLED,
            usage=usage,
            duration_ms=took,
        )
        await self._record.record(number, trial)
        self._finished(number, trial)
        return trial.passed

    async def _find(self, id: str) -> RunHandle | None:
        if (run := await lookup.describe(self._client.temporal, id)) is None:
            return None
        execution = (await lookup.facts(run))["execution"]
        return RunHandle(execution, id, run.task_queue, self._client.temporal, self._client.journal, run.run_id)

    async def _start(self, given: AnyInput, id: str) -> RunHandle:
        await self._check_wanted()
        temporal, journal = self._client.temporal, self._client.journal
        execution, queue = new_execution_id(), queues.eval_runs(journal.project, self._plan.id)
        facts = {"retry": given.retry} if isinstance(given, RetryInput) else {}
        facts |= scope_facts(given, self._client.services.settings.file.scope)
        self._begun.add(execution)
        await launch(temporal, journal, given, execution, id, queue, facts, by_journal=True)
        handle = await self._find(id)
        assert handle
        return handle

    async def _outcome(self, handle: RunHandle) -> Result:
        attending = asyncio.create_task(self._attend(handle)) if self._attend else None
        try:
            result = await handle.outcome()
        finally:
            if attending:
                attending.cancel()
        await housekeeping.finalize_run(self._client.temporal, self._runtime, handle.id)
        return result

    async def _is_blameless(self, result: Result) -> bool:
        """A case can bring an outage about, so one counts against the variant if the run's retry meets it again."""
        kind = result.error.type if result.error else None
        if kind not in (*SETUP_FAULTS, *OUTAGES):
            return False
        start = await self._client.journal.run(result.id).get(RUN_START, RunStart, fresh=True)
        return start is not None and (kind in SETUP_FAULTS or start.derivation != "retry")

    async def _spent(self, result: Result) -> tuple[Usage, int]:
        """Add up a run and those that it retried."""
        parts = [Usage.model_validate(vars(result.usage) | {"cost": result.cost})]
        took, journal = result.duration_ms, self._client.journal
        start = await journal.run(result.id).get(RUN_START, RunStart)
        while start and start.derived_from:
            origin = journal.run(start.derived_from)
            start, end = await origin.get(RUN_START, RunStart), await origin.get(RUN_END, RunEnd)
            if start and end:
                parts.append(end.usage)
                took += milliseconds(start.time, end.time)
        return Usage.sum(parts), took

    async def _check_wanted(self) -> None:
        if await self._record.ending():
            raise HardwonError("The eval was cancelled.")


def _ran_out_of_time(result: Result) -> bool:
    """A budget of time runs on while an eval is paused, which is not the variant's doing."""
    return (
        result.error is not None
        and result.error.type == FailureKind.BUDGET_EXCEEDED
        and ITS_TIME in result.error.message
    )
