"""The activities `start_run` and `end_run`."""

from __future__ import annotations

import json
import logging
import random
import time
from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from hardwon import limits
from hardwon.activities import deploys, spending
from hardwon.activities.run_init import RunInitializer, RunSetup
from hardwon.activities.runtime import Runtime
from hardwon.activities.snapshot import Snapshot
from hardwon.activities.steps.chain import plan_chain
from hardwon.activities.threads import EXPECTED, Admission
from hardwon.chains.yaml_loader import TOO_DEEP
from hardwon.core import payloads, queues
from hardwon.core.failures import FailureKind
from hardwon.core.inputs import UPLOADED, AnyInput, RunInput, read_input
from hardwon.core.position import ROOT, RUN_END, RUN_START
from hardwon.core.records import Failure, RunEnd, RunStart
from hardwon.core.result import Result
from hardwon.core.validation import refuse_deep
from hardwon.errors import NotDefinedHere, UsageError
from hardwon.isolation import pool
from hardwon.journal.finalize import close_run
from hardwon.journal.journal import Journal, JournalDamaged, RunJournal
from hardwon.journal.threads import ThreadRecord
from hardwon.settings import models
from hardwon.util.text import map_strings, well_formed

TRIES_FOR_ANOTHER_WORKER = 8
"""How often a task is handed back in the hope that a worker with the right store takes it."""

log = logging.getLogger("hardwon")


async def start(runtime: Runtime, request: payloads.StartRun) -> payloads.RunState:
    """Check a run's input and write the run's start unless the journal has it. Return the workflow's first state."""
    journal = runtime.journal
    store, run = await journal.identity(), journal.run(request.execution)
    uploaded = isinstance(request.input, dict) and UPLOADED in request.input
    entry = await run.get(RUN_START, RunStart)
    had_started = entry is not None
    if entry is None:
        try:
            entry = await _begin(runtime, run, request, await _read_input(journal, run, request.input, uploaded))
        except UsageError:
            if runtime.alerts:
                await runtime.alerts.report_refusal(run)
            raise
    elif entry.workflow_id != journal.scrub(activity.info().workflow_id or ""):
        raise UsageError(f"The execution id {run.execution} belongs to another workflow. Leave it out of the memo.")
    await journal.note_id(entry)
    if uploaded:
        await journal.discard_upload(run.execution)
    plan = payloads.StepPlan.of(entry.chain.name, plan_chain(entry.chain, entry.budget, entry.time))
    attributes = {payloads.CHAIN_ATTRIBUTE: entry.chain.name, payloads.SCOPE_ATTRIBUTE: entry.scope}
    state = payloads.RunState(
        run=payloads.RunRef(run.execution, store),
        root=payloads.Frame(ROOT, plan),
        project=entry.project,
        scope=entry.scope,
        sinks=[payloads.Sink(name, sink.queue, sink.live, sink.awaited) for name, sink in runtime.projections.items()],
        history_events=runtime.settings.file.worker.history_events,
        search_attributes={name: value for name, value in attributes.items() if name in runtime.search_attributes},
    )
    if had_started:
        await spending.restore(run, state)
    return state


async def end(run: RunJournal, request: payloads.EndRun) -> dict[str, Any]:
    """Write a run's end, and return the workflow's result."""
    failure = Failure(**vars(request.fault)) if request.fault else None
    await close_run(run, cancelled=request.cancelled, failure=failure)
    return await _result(run)


async def _result(run: RunJournal) -> dict[str, Any]:
    """Return an ended run's result. A large answer is replaced by a reference to its blob."""
    ended = await run.need(RUN_END, RunEnd)
    answer = await run.text(ended.answer) if ended.answer and ended.answer.size <= limits.INLINE_ANSWER else None
    if ended.answer and (answer is None or len(answer.encode()) > limits.INLINE_ANSWER):
        reference = f"{run.execution}/blob.{ended.answer.blob}"
        return Result.of(await run.start(), ended, None).to_dict() | {"answer_ref": reference}
    return Result.of(await run.start(), ended, answer).to_dict()


def wrong_store(journal: Journal, execution: str) -> ApplicationError:
    """Log and return the error with which a worker hands back a task of a run that is in another journal."""
    message = (
        f"Run {execution} is not in this worker's journal ({journal.store.location}, project {journal.project}), "
        "so the worker leaves it alone. Give all of a project's workers and clients the same HARDWON_STORE."
    )
    log.warning(message)
    return ApplicationError(message, type=FailureKind.WRONG_STORE)


async def _begin(runtime: Runtime, run: RunJournal, request: payloads.StartRun, given: AnyInput) -> RunStart:
    """Write a run's start. A message to a thread first waits for its turn."""
    initializer = RunInitializer(runtime.journal, runtime.settings, runtime.tools)
    if not (isinstance(given, RunInput) and (thread := await ThreadRecord.of_input(runtime.journal, given))):
        resolved = await _resolve(runtime, initializer, given, request)
        return await _write_start(runtime, run, request, resolved, initializer.prepare(given, resolved, run))
    admission = Admission(runtime, thread, run.execution)
    try:
        if asker := await admission.answered_run(given, request.time):
            result = await _result(runtime.journal.run(asker.execution))
            message = f"This message answered a question of {asker.execution}."
            raise ApplicationError(message, result, type=FailureKind.ANSWERED, non_retryable=True, category=EXPECTED)
        previous = await admission.wait_for_turn(given, is_from_hardwon=request.digest is not None)
        resolved = await _resolve(runtime, initializer, given, request, previous)
        await admission.claim(previous)
        last_end = previous and await runtime.journal.run(previous.execution).get(RUN_END, RunEnd)
        has_queued = activity.info().attempt > 1 or (last_end and last_end.time > request.time)
        if has_queued:  # the time in the queue does not count against the run's budget
            request = replace(request, time=time.time())
        setup = initializer.prepare(given, resolved, run, previous)
        start = await _write_start(runtime, run, request, resolved, setup, thread.id)
    except (UsageError, JournalDamaged):
        await thread.drop(run.execution)
        raise
    await thread.dequeue(run.execution)
    return start


async def _write_start(
    runtime: Runtime,
    run: RunJournal,
    request: payloads.StartRun,
    resolved: Snapshot,
    preparing: Awaitable[RunSetup],
    thread: str | None = None,
) -> RunStart:
    journal = runtime.journal
    await journal.mark_open(run.execution)
    setup = await preparing
    holdout = await _holdout(runtime, run.execution, setup)
    entry = RunStart(
        execution=run.execution,
        workflow_id=activity.info().workflow_id or "",
        digest=request.digest or setup.digest,  # the client made its digest before secrets were taken out of the input
        temporal=runtime.temporal,
        queue=activity.info().task_queue,
        time=request.time,
        project=journal.project,
        caller=request.caller,
        approval_timeout=runtime.settings.file.approval_timeout,
        chain=resolved.chain,
        chains=resolved.chains,
        models=resolved.models,
        tools=resolved.tools,
        budget=resolved.budget,
        request=setup.request,
        inputs=setup.inputs,
        files=setup.files,
        scope=setup.scope,
        names_default=setup.names_default,
        metadata=setup.metadata,
        lessons=setup.lessons and not holdout,
        holdout=holdout,
        learn=setup.learn,
        protocol=setup.protocol,
        model=setup.model,
        lineage=setup.lineage,
        derived_from=setup.derived_from,
        derivation=setup.derivation,
        keys=setup.keys,
        thread=thread or setup.thread,
        previous=setup.previous,
        history=setup.history,
        choice=setup.choice,
        file_runs=setup.file_runs,
    )
    return await run.put(RUN_START, entry)


async def _holdout(runtime: Runtime, execution: str, setup: RunSetup) -> bool | None:
    """Draw whether a run is in the control group. Return None if no draw applies to it.

    A derived run is in the group of its origin. An eval makes its own comparison, so its runs are never drawn.
    """
    if setup.derived_from:
        origin = await runtime.journal.run(setup.derived_from).get(RUN_START, RunStart)
        drawn = origin.holdout if origin else None
        return drawn if drawn or setup.lessons else None
    share = runtime.settings.file.learning.holdout
    if not share or not setup.lessons or queues.is_eval_runs(runtime.journal.project, activity.info().task_queue):
        return None
    return random.Random(execution).random() < share


async def _read_input(journal: Journal, run: RunJournal, payload: Any, uploaded: bool) -> AnyInput:
    try:
        value = await _download(journal, run) if uploaded else payload
        refuse_deep(value)
        given = await pool.run_in_thread(lambda: read_input(map_strings(value, well_formed)))
    except RecursionError:
        raise UsageError(f"input: {TOO_DEEP}") from None
    if isinstance(given, RunInput) and given.files and not uploaded:
        raise UsageError("Files cannot be sent through Temporal. Start the run with Client.start or `hardwon run`.")
    return given


async def _resolve(
    runtime: Runtime,
    initializer: RunInitializer,
    given: AnyInput,
    request: payloads.StartRun,
    previous: RunStart | None = None,
) -> Snapshot:
    """Resolve an input. A run that is refused leaves no record, so the reason is also logged."""
    try:
        resolved = await initializer.resolve(given, previous)
        for alias in resolved.models:
            models.address(initializer.settings, alias)
    except UsageError as error:
        if isinstance(error, NotDefinedHere):
            await deploys.hand_back_start(runtime, request, error)
        log.warning("Refused %s: %s", request.execution, error)
        if runtime.listed_as is None:  # the caller's own process serves the run, so there is no worker to restart
            raise
        raise UsageError(f"{error}\n(If tools or settings have changed since the worker began, restart it.)") from None
    return resolved


async def _download(journal: Journal, run: RunJournal) -> Any:
    """Return an input that the client put in the journal because it was too large for Temporal or had files."""
    data = await journal.uploaded(run.execution)
    if data is not None:
        try:
            return json.loads(data)
        except ValueError:
            raise JournalDamaged.of(run.execution, "its uploaded input cannot be read") from None
    error = wrong_store(journal, run.execution)
    raise error if activity.info().attempt < TRIES_FOR_ANOTHER_WORKER else UsageError(error.message)
