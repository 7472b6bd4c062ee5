"""Runs a batch in this process. Each row is a run with a fixed workflow id, so the same call can always go on."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Iterable
from typing import Annotated, Any, Unpack

from pydantic import Field

from hardwon import limits
from hardwon.batches.output import Output
from hardwon.batches.passes import BatchSummary, Pass
from hardwon.batches.rows import Rows
from hardwon.client.client import Client
from hardwon.client.inputs import AnyChain
from hardwon.core import evals, ids
from hardwon.core.chain import Strict
from hardwon.core.evals import EvalEnd, EvalPlan
from hardwon.core.failures import FailureKind
from hardwon.core.inputs import DEFAULT_CHAIN
from hardwon.core.validation import validate
from hardwon.errors import HardwonError, UsageError
from hardwon.evals import cancellation
from hardwon.evals.datasets import Data
from hardwon.evals.progress import Progress
from hardwon.evals.runs import Job, Runs, connected
from hardwon.evals.variants import CaseOptions, Variant, default_concurrency
from hardwon.functions.loading import with_references
from hardwon.journal.evals import EvalJournal, listed
from hardwon.runner.blocking import wait_in_thread
from hardwon.settings import models
from hardwon.settings.loading import load_settings
from hardwon.tools.definition import AnyTool, LibraryTool, Lifespan
from hardwon.worker.services import Services
from hardwon.worker.wiring import all_tools, project_tools


class BatchPaused(HardwonError):
    """The batch cannot continue until the user fixes something. Its finished rows are kept."""


class BatchOptions(CaseOptions, total=False):
    chain: AnyChain | None
    model: str | None


class _BatchSettings(Strict):
    """The options that belong to the batch itself and are not passed to its runs."""

    request_column: str | None = None
    limit: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    concurrency: Annotated[int, Field(ge=1, le=limits.CONCURRENCY)] | None = None


def batch(
    data: Data,
    output: str | os.PathLike[str],
    *,
    tools: Iterable[AnyTool | LibraryTool] = (),
    lifespan: Lifespan | None = None,
    fresh: bool = False,
    **options: Unpack[BatchOptions],
) -> BatchSummary:
    """Run each row of a file or an iterable through a chain in this process, and write the results in order.

    After a crash, an interrupt or BatchPaused, the same call goes on, and retries the rows that failed.
    """
    with Progress() as progress:
        services = Services(load_settings(), progress.note)
        job = Batch(services, "make the same call again to go on.", progress.show, [*tools, *filter(None, [lifespan])])
        return wait_in_thread(job.run(data, output, options, fresh=fresh))


class Batch(Job):
    """Runs a batch, and acts as the worker of its runs."""

    async def run(
        self, data: Data, path: str | os.PathLike[str], options: BatchOptions, *, fresh: bool = False
    ) -> BatchSummary:
        """Go on with the batch that writes this output, or start one. `fresh` starts over, and replaces the output."""
        settings, output = self._services.settings, Output(path)
        output.check(data)
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        chosen = {key: given.pop(key) for key in _BatchSettings.model_fields if key in given}
        own = validate(_BatchSettings, chosen, lambda _: "batch")
        toolbox = project_tools(settings, with_references([given.get("chain")], self._more_tools))
        try:
            defaults = {"chain": DEFAULT_CHAIN, "model": settings.model}
            variant = Variant.of(defaults | given, settings, await all_tools(settings, toolbox))
            is_local = models.any_local(variant.resolved.models.values())
            with Rows() as rows, self._locks.hold(f"batch-{output.digest}") as free:
                if not free:
                    raise HardwonError(f"Another process is running a batch into {output.shown}. Wait for it to end.")
                await asyncio.to_thread(rows.load, data, own.request_column, own.limit, variant)
                new = _plan(rows, variant, output, own.concurrency or default_concurrency(is_local))
                async with connected(self._services, toolbox, model=is_local) as (client, runtime):
                    plan = await self._resume_or_begin(client, new, output, fresh)
                    runs = Runs(client, runtime, plan.id, self._attend)
                    return await self._serve(Pass(runs, plan, variant, rows, output, self._watch), new.concurrency)
        finally:
            await toolbox.close()

    async def _resume_or_begin(self, client: Client, new: EvalPlan, output: Output, fresh: bool) -> EvalPlan:
        """Return the plan of the last batch into this output if it has the same rows and chain, or store a new one."""
        for record in await listed(client.journal, "batch"):
            if (plan := await record.plan()) is None or plan.output != new.output:
                continue
            ending = await record.ending()
            start_over = "Pass --fresh to run every row anew, or choose another --output."
            if fresh and not ending:
                await cancellation.cancel(client, plan.id)
            elif not fresh and plan.digest == new.digest:
                if ending and ending.status == "cancelled":
                    raise UsageError(f"{plan.id}, which is this batch, was cancelled. {start_over}")
                said = "had already completed, so no row is run again. --fresh runs it anew" if ending else "goes on"
                self._services.report(f"{plan.id} {said}.")
                return plan
            elif not fresh and (not ending or output.has_content()):
                raise UsageError(
                    f"{output.shown} belongs to {plan.id}, which had other rows, another chain or other options. "
                    f"Restore them to go on with it. {start_over}"
                )
            break
        if output.has_content() and not fresh:
            raise UsageError(f"{output.shown} exists. Choose another --output, or pass --fresh to replace the file.")
        await EvalJournal(client.journal, new.id).begin(new)
        self._services.report(f"Batch {new.id}. If it is stopped, {self._how_to_go_on}")
        return new

    async def _serve(self, batch_pass: Pass, concurrency: int) -> BatchSummary:
        record = batch_pass.runs.record
        self.serving = record.id
        try:
            async with batch_pass.runs.served(await record.open_runs()) as serving:
                summary = await serving.until(batch_pass.run(concurrency))
        except HardwonError as error:
            await batch_pass.runs.raise_if_cancelled()
            reason = batch_pass.runs.client.journal.scrub.error(str(error))
            raise BatchPaused(f"{reason}\n{record.id} is paused. Put that right, then {self._how_to_go_on}") from None
        if summary.errors.keys() <= {FailureKind.CANCELLED}:
            await record.end(EvalEnd(time=time.time(), status="completed"))
        self.serving = None
        return summary


def _plan(rows: Rows, variant: Variant, output: Output, concurrency: int) -> EvalPlan:
    """Return the record of a new batch. Its digest leaves out the tools, since fixing one must not redo any row."""
    return EvalPlan(
        id=evals.new_id("batch"),
        time=time.time(),
        digest=ids.digest(rows.digest, variant.input.digest()),
        source=rows.name,
        cases=len(rows),
        variants=[variant.name],
        scorer="completes",
        concurrency=concurrency,
        output=output.digest,
    )
