"""Runs an eval in this process, on task queues of its own. The data set and the scorer never leave the process."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import timedelta
from typing import Any

from temporalio.client import WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError
from temporalio.worker import Worker

from hardwon.activities.definitions import Activities
from hardwon.activities.runtime import Runtime
from hardwon.client.answers import approval_reporter
from hardwon.client.client import Client
from hardwon.client.handle import FINAL_STATUSES
from hardwon.core import evals, queues
from hardwon.core.evals import EvalEnd, EvalPlan, Trial
from hardwon.errors import HardwonError, UsageError
from hardwon.evals import cancellation
from hardwon.evals.datasets import Data
from hardwon.evals.design import Design, EvalOptions, design
from hardwon.evals.report import EvalReport, read_report
from hardwon.evals.rescoring import rescore
from hardwon.evals.scorers import ScorerFailed
from hardwon.evals.trials import Trials
from hardwon.journal.evals import EvalJournal, listed
from hardwon.journal.locks import RunLocks
from hardwon.runner import takeover
from hardwon.runner.foreground import ApprovalHandler
from hardwon.settings.providers import DEFAULT_IN_0_1
from hardwon.temporal import lookup
from hardwon.tools.definition import AnyTool, Lifespan
from hardwon.worker import housekeeping
from hardwon.worker.services import Services
from hardwon.worker.task_queues import Serving, serve, workflow_runner
from hardwon.worker.wiring import all_tools, open_runtime, project_tools
from hardwon.workflows.evals import EvalWorkflow

Watch = Callable[[EvalPlan, int, int], None]
"""A progress callback. It gets the numbers of finished and passed trials, at the start and after each trial."""

_SHUTDOWN = 0.5


class EvalPaused(HardwonError):
    """The eval cannot continue until the user fixes something. Its finished trials are kept."""


class Evaluation:
    """Runs an eval, and acts as the worker of its runs.

    `serving` is the eval that an interruption would pause. `again` is the end of a sentence that tells the user how to
    continue a paused eval.
    """

    def __init__(
        self,
        services: Services,
        again: str,
        watch: Watch | None = None,
        tools: Iterable[AnyTool | Lifespan] = (),
        attend: ApprovalHandler | None = None,
    ) -> None:
        self.serving: str | None = None
        self._services = services
        self._again = again
        self._watch = watch or (lambda plan, finished, passed: None)
        self._more_tools = tools
        self._attend = attend
        self._locks = RunLocks(services.settings)

    async def run(self, data: Data, options: EvalOptions, *, fresh: bool = False) -> EvalReport:
        """Continue the paused eval that has the same design, or start a new one. `fresh` cancels the paused eval."""
        services, toolbox = self._services, project_tools(self._services.settings, self._more_tools)
        try:
            chosen = design(data, options, services.settings, await all_tools(services.settings, toolbox))
            await services.start(model=chosen.uses_local_model)
            async with (
                Client(services, await services.connect_temporal()) as client,
                open_runtime(services, client.temporal, toolbox) as runtime,
            ):
                runtime.journal.listeners.append(approval_reporter(services.report))
                with ExitStack() as held:
                    plan = await self._resume_or_begin(client, chosen, held, fresh)
                    await self._serve(client, runtime, chosen, plan)
                    report = await read_report(client.journal, self._locks, plan.id)
                    self._locks.forget(plan.id)
                    return report
        finally:
            await toolbox.close()

    async def _resume_or_begin(self, client: Client, chosen: Design, held: ExitStack, fresh: bool) -> EvalPlan:
        """Lock and return the plan of a paused eval with this design, or else store and lock a new plan."""
        new, say = chosen.plan(), self._services.report
        with_former_default = None
        for record in await listed(client.journal):
            if not self._locks.is_paused(record.id) or not (plan := await record.plan()) or await record.ending():
                continue
            if not chosen.matches(plan):
                if not fresh and chosen.matches_with_former_default(plan):
                    with_former_default = plan
                elif plan.source == new.source:
                    say(f"{plan.id} is paused, but its cases, variants or tools differ.")
                    say(f"To drop it: hardwon cancel {plan.id}")
            elif held.enter_context(self._locks.hold(plan.id)):
                if not fresh:
                    message = f"Going on with {plan.id}."
                    if chosen.concurrency not in (None, plan.concurrency):
                        message += f" It keeps its concurrency of {plan.concurrency}."
                    say(message)
                    return plan
                await cancellation.cancel(client, plan.id)
        if with_former_default:
            raise UsageError(
                f"{with_former_default.id} is this eval, paused with {DEFAULT_IN_0_1}, which is no longer the default "
                f'model. To go on with it, pass --model {DEFAULT_IN_0_1} (models=["{DEFAULT_IN_0_1}"]). '
                f"To drop it: hardwon cancel {with_former_default.id}"
            )
        held.enter_context(self._locks.hold(new.id))
        await EvalJournal(client.journal, new.id).begin(new)
        say(f"Eval {new.id}. If it is stopped, {self._again}")
        return new

    async def _serve(self, client: Client, runtime: Runtime, chosen: Design, plan: EvalPlan) -> None:
        """Run the plan's remaining trials until the eval completes or is cancelled. Raises EvalPaused."""
        record, local = EvalJournal(client.journal, plan.id), self._services.temporal_is_local
        self.serving = plan.id
        try:
            earlier = await rescore(client.journal, chosen, plan, self._services.report)
        except ScorerFailed as error:
            raise self._paused(plan, client.journal.scrub.error(str(error))) from None
        passed = {number: trial.passed for number, trial in earlier.items()}
        passes = sum(passed.values())

        def finished(number: int, trial: Trial) -> None:
            nonlocal passes
            passes, passed[number] = passes + trial.passed, trial.passed
            self._watch(plan, len(passed), passes)

        self._watch(plan, len(passed), passes)
        for id in [plan.id, *cancellation.under_way(plan, passed)]:
            if run := await lookup.describe(client.temporal, id):
                await takeover.release_tasks(client.temporal, run)
        first = next((number for number in range(plan.trials) if number not in passed), plan.trials)
        cursor = evals.Cursor(plan.trials, plan.concurrency, runtime.settings.file.worker.history_events, first)
        trials = Trials(client, runtime, chosen, plan, finished, self._attend)
        queue = queues.eval_runs(client.project, plan.id)
        async with (
            serve(client.temporal, Activities(runtime), queue, keep_house=local) as runs,
            _serve_trials(client, trials, plan) as serving,
        ):
            if local:
                with suppress(RPCError, UsageError):
                    await housekeeping.ensure_schedule(client.temporal, runtime, update=False)
            workflow = asyncio.create_task(_run_workflow(client, plan, cursor))
            try:
                either: list[asyncio.Future[Any]] = [workflow, trials.pause_reason]
                await runs.until(serving.until(asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)))
            finally:
                workflow.cancel()
            if not await record.ending() and trials.pause_reason.done():
                raise self._paused(plan, trials.pause_reason.result())
            if not await record.ending() and workflow.result():
                await record.end(EvalEnd(time=time.time(), status="completed"))
            else:
                await cancellation.stop(client, plan)
        self.serving = None

    def _paused(self, plan: EvalPlan, reason: str) -> EvalPaused:
        return EvalPaused(f"{reason}\n{plan.id} is paused. Put that right, then {self._again}")


async def _run_workflow(client: Client, plan: EvalPlan, cursor: evals.Cursor) -> bool:
    """Start or join the eval's workflow, and wait for it through any outage.

    Return True if it completed, and False if it was cancelled, was terminated or failed.
    """
    while True:
        try:
            await client.temporal.execute_workflow(
                evals.WORKFLOW,
                cursor,
                id=plan.id,
                task_queue=queues.foreground(client.project, plan.id),
                task_timeout=timedelta(seconds=3),
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            )
            return True
        except WorkflowFailureError:
            return False
        except RPCError as error:
            if error.status in FINAL_STATUSES:
                raise
            await asyncio.sleep(0.5)


@asynccontextmanager
async def _serve_trials(client: Client, trials: Trials, plan: EvalPlan) -> AsyncIterator[Serving]:
    """Run the worker of the eval's workflow and its trial activity for the duration of the block."""
    worker = Worker(
        client.temporal,
        task_queue=queues.foreground(client.project, plan.id),
        workflows=[EvalWorkflow],
        activities=[trials.run_trial],
        workflow_runner=workflow_runner(),
        max_concurrent_activities=2 * plan.concurrency,  # an attempt that timed out keeps its slot for a moment
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        max_heartbeat_throttle_interval=timedelta(seconds=1),
    )
    try:
        yield Serving([asyncio.create_task(worker.run())])
    finally:
        await asyncio.wait([asyncio.create_task(worker.shutdown())], timeout=_SHUTDOWN)
        trials.drop()
