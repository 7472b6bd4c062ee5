"""EvalWorkflow: runs the trials of an eval in order, a few at a time. It holds only the trials' numbers."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from temporalio import workflow

from hardwon.core import evals
from hardwon.workflows import activity_options


@workflow.defn(name=evals.WORKFLOW, failure_exception_types=activity_options.UNDECODABLE)
class EvalWorkflow:
    @workflow.run
    async def run(self, cursor: evals.Cursor) -> None:
        def start(trial: int) -> workflow.ActivityHandle[bool]:
            return activity_options.start(evals.RUN_TRIAL, trial, bool, summary=f"trial {trial + 1}")

        upcoming, running = cursor.next, {trial: start(trial) for trial in cursor.under_way}
        while running or upcoming < cursor.trials:
            while upcoming < cursor.trials and len(running) < cursor.concurrency:
                running[upcoming] = start(upcoming)
                upcoming += 1
            await workflow.wait_condition(lambda: any(handle.done() for handle in running.values()))
            for trial in [trial for trial, handle in running.items() if handle.done()]:
                await running.pop(trial)
            if upcoming < cursor.trials and workflow.info().get_current_history_length() >= cursor.history_events:
                # Cancelling only stops the waiting, and the trials go on. The next history waits for them again,
                # so a slow trial does not delay continue-as-new.
                for handle in running.values():
                    handle.cancel()
                await asyncio.gather(*running.values(), return_exceptions=True)
                workflow.continue_as_new(replace(cursor, next=upcoming, under_way=list(running)))
