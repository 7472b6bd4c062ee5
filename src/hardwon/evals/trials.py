"""The activity that runs one trial: it starts or finds the case's run, waits for the result, and scores it."""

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
from hardwon.core.chain import Budget
from hardwon.core.evals import EvalPlan, Trial
from hardwon.core.failures import OUTAGES, SETUP_FAULTS, FailureKind
from hardwon.core.inputs import AnyInput, RetryInput
from hardwon.core.position import ROOT, RUN_END, RUN_START
from hardwon.core.records import RunEnd, RunStart, Usage
from hardwon.core.result import Result, milliseconds
from hardwon.errors import HardwonError
from hardwon.evals.design import Design
from hardwon.journal.evals import EvalJournal
from hardwon.journal.run_tree import RunTree, read_tree
from hardwon.journal.stores.base import StoreUnavailable
from hardwon.runner.foreground import ApprovalHandler
from hardwon.temporal import lookup
from hardwon.temporal.launch import initial_memo, launch, new_execution_id
from hardwon.worker import housekeeping


class Trials:
    """Runs the trials of one eval.

    If the eval cannot continue for now, `pause_reason` is resolved with the reason, and the remaining trials are left
    for a later process.
    """

    def __init__(
        self,
        client: Client,
        runtime: Runtime,
        design: Design,
        plan: EvalPlan,
        finished: Callable[[int, Trial], None],
        attend: ApprovalHandler | None,
    ) -> None:
        self.pause_reason: asyncio.Future[str] = asyncio.get_running_loop().create_future()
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
        """Run a trial, and return whether it passed.

        The work is done in a task that survives an activity retry and a continue-as-new, because a scorer may be costly
        to run twice.
        """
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
        """Cancel the trials that are in flight."""
        for task in self._tasks.values():
            task.cancel()

    async def _try(self, number: int) -> bool | None:
        """Run a trial.

        Return None if it cannot be finished now, because of an outage or because the eval is pausing.
        """
        try:
            return None if self.pause_reason.done() else await self._run(number)
        except (RPCError, StoreUnavailable):
            return None
        except Exception as error:
            if not self.pause_reason.done():
                reason = str(error) if isinstance(error, HardwonError) else f"{type(error).__name__}: {error}"
                self.pause_reason.set_result(self._client.journal.scrub.error(reason))
            return None

    async def _run(self, number: int) -> bool:
        if earlier := await self._record.trials([number]):
            return earlier[number].passed
        case, given = self._design.input(self._plan, number)
        id = self._plan.workflow_id(number)
        result = await self._outcome(await self._find(id) or await self._start(given, id))
        # A run of an earlier process gets one retry if the pause, or the reason for the pause, made it fail.
        from_earlier_process = result.id not in self._begun
        if from_earlier_process and (await self._timed_out(result) or await self._is_provider_failure(result)):
            result = await self._outcome(await self._start(RetryInput(retry=result.id), id))
        if result.error and await self._is_provider_failure(result):
            raise HardwonError(f"{result.error.type}: {result.error.message}")
        await self._raise_if_cancelled()
        usage, took = await self._spent(result)
        trial = Trial(
            execution=result.id,
            passed=result.status == "completed" and await self._design.scorer.passes(result.answer or "", case),
            scorer=self._design.scorer.code,
            error=_error_type(result),
            usage=usage,
            duration_ms=took,
        )
        await self._record.record(number, trial)
        self._finished(number, trial)
        return trial.passed

    async def _find(self, id: str) -> RunHandle | None:
        if (run := await lookup.describe(self._client.temporal, id)) is None:
            return None
        execution = (await lookup.read_memo(run)).execution
        return RunHandle(execution, id, run.task_queue, self._client.temporal, self._client.journal, run.run_id)

    async def _start(self, given: AnyInput, id: str) -> RunHandle:
        await self._raise_if_cancelled()
        temporal, journal = self._client.temporal, self._client.journal
        execution, queue = new_execution_id(), queues.eval_runs(journal.project, self._plan.id)
        memo = initial_memo(given, self._client.services.settings.file.scope)
        self._begun.add(execution)
        await launch(temporal, journal, given, execution, id, queue, memo, by_journal=True)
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

    async def _timed_out(self, result: Result) -> bool:
        """Return whether a run failed on a time budget. That clock keeps running while an eval is paused."""
        if result.error is None or result.error.type != FailureKind.BUDGET_EXCEEDED:
            return False
        tree = await read_tree(self._client.journal.run(result.id))
        return tree is not None and ran_out_of_time(tree)

    async def _is_provider_failure(self, result: Result) -> bool:
        """Return whether a run failed on a model's settings or an outage, which should pause the eval.

        A case can itself cause an outage. So an outage that the run's retry meets again counts against the variant.
        """
        kind = result.error.type if result.error else None
        if kind not in (*SETUP_FAULTS, *OUTAGES):
            return False
        start = await self._client.journal.run(result.id).get(RUN_START, RunStart, fresh=True)
        return start is not None and (kind in SETUP_FAULTS or start.derivation != "retry")

    async def _spent(self, result: Result) -> tuple[Usage, int]:
        """Return the usage and the milliseconds of a run, including those of the runs that it retried."""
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

    async def _raise_if_cancelled(self) -> None:
        if await self._record.ending():
            raise HardwonError("The eval was cancelled.")


def _error_type(result: Result) -> str | None:
    if result.status == "completed":
        return None
    return result.error.type if result.error else FailureKind.CANCELLED


def ran_out_of_time(tree: RunTree) -> bool:
    """Return whether a run that exceeded a budget, its own or a sub-chain's, exceeded only the time limit."""
    start, usage = tree.start, tree.usage()
    budgets = [(start.budget, usage[ROOT], tree.end.time - start.time)] if tree.end else []
    for step in tree.steps:
        name, end = step.begin.step.chain, step.end
        chain = start.chains.get(name) if isinstance(name, str) and step.begin.step.shape == "chain" else None
        if chain and end and end.failure and end.failure.type == FailureKind.BUDGET_EXCEEDED:
            budgets.append((chain.budget, usage[step.frame], end.time - step.begin.time))
    if any(_is_spent(budget, used) for budget, used, _ in budgets):
        return False
    return any(budget.time and seconds >= budget.time for budget, _, seconds in budgets)


def _is_spent(budget: Budget, used: Usage) -> bool:
    """Return whether a budget's tokens or its money are used up."""
    if budget.tokens and used.total_tokens >= budget.tokens:
        return True
    return bool(budget.cost and (used.cost or 0) >= budget.cost)
