"""Runs an eval in this process, on task queues of its own. The data set and the scorer never leave the process."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio.client import WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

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
from hardwon.evals.runs import Job, Runs, connected
from hardwon.evals.scoring import Scoring, audience
from hardwon.evals.trials import Trials
from hardwon.functions.loading import with_references
from hardwon.journal.evals import EvalJournal, listed
from hardwon.settings.providers import DEFAULT_IN_0_1
from hardwon.worker.task_queues import COMMAND_BUILD_ID, Serving
from hardwon.worker.wiring import all_tools, project_tools
from hardwon.workflows.evals import EvalWorkflow

_SHUTDOWN = 0.5


class EvalPaused(HardwonError):
    """The eval cannot continue until the user fixes something. Its finished trials are kept."""


class Evaluation(Job):
    """Runs an eval, and acts as the worker of its runs."""

    async def run(self, data: Data, options: EvalOptions, *, fresh: bool = False) -> EvalReport:
        """Continue the paused eval that has the same design, or start a new one. `fresh` cancels the paused eval."""
        more = with_references(options.get("chains") or (), self._more_tools)
        services, toolbox = self._services, project_tools(self._services.settings, more)
        try:
            chosen = design(data, options, services.settings, await all_tools(services.settings, toolbox))
            async with connected(services, toolbox, model=chosen.uses_local_model) as (client, runtime):
                with ExitStack() as held:
                    plan = await self._resume_or_begin(client, chosen, held, fresh)
                    await self._serve(Scoring(Runs(client, runtime, plan.id, self._attend), chosen, plan))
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
        say(f"Eval {new.id}. If it is stopped, {self._how_to_go_on}")
        return new

    async def _serve(self, scoring: Scoring) -> None:
        """Run the plan's remaining trials until the eval completes or is cancelled. Raises EvalPaused."""
        client, record, plan = scoring.runs.client, scoring.runs.record, scoring.plan
        self.serving = plan.id
        if scoring.design.learns:
            self._services.report(audience(scoring.design, self._services.settings.file.scope))
        interrupted = [plan.id, *await cancellation.under_way(record, plan, await record.finished())]
        async with scoring.runs.served(interrupted) as runs:
            try:
                earlier = await runs.until(rescore(scoring, self._services.report))
            except HardwonError as error:
                raise self._paused(plan, client.journal.scrub.error(str(error))) from None
            passed = {number: trial.passed for number, trial in earlier.items()}
            passes = sum(passed.values())

            def finished(number: int, trial: Trial) -> None:
                nonlocal passes
                passes, passed[number] = passes + trial.passed, trial.passed
                self._watch(plan.trials, len(passed), f"{passes:,} passed")

            self._watch(plan.trials, len(passed), f"{passes:,} passed")
            first = next((number for number in range(plan.trials) if number not in passed), plan.trials)
            history_events = self._services.settings.file.worker.history_events
            cursor = evals.Cursor(plan.trials, plan.concurrency, history_events, first)
            trials = Trials(scoring, finished)
            async with _serve_trials(client, trials, plan) as serving:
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
        return EvalPaused(f"{reason}\n{plan.id} is paused. Put that right, then {self._how_to_go_on}")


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
        build_id=COMMAND_BUILD_ID,
        workflows=[EvalWorkflow],
        activities=[trials.run_trial],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=2 * plan.concurrency,  # an attempt that timed out keeps its slot for a moment
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        max_heartbeat_throttle_interval=timedelta(seconds=1),
    )
    try:
        yield Serving([asyncio.create_task(worker.run())])
    finally:
        await asyncio.wait([asyncio.create_task(worker.shutdown())], timeout=_SHUTDOWN)
        trials.drop()
