"""Starting and ending a run."""

from __future__ import annotations

import json
import logging
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from hardwon.activities import snapshot
from hardwon.activities.runtime import Runtime
from hardwon.core import ids, limits, state
from hardwon.core.chain import UPLOADED, RetryInput, RunInput
from hardwon.core.errors import UsageError
from hardwon.core.records import Failure, Retried, RunEnd, RunStart
from hardwon.core.result import Result
from hardwon.core.text import map_strings, well_formed
from hardwon.core.validation import read_input
from hardwon.journal.closing import close_run
from hardwon.journal.deriving import copy_good_turns, copy_text
from hardwon.journal.journal import Journal, RunJournal
from hardwon.settings import models

TRIES_FOR_ANOTHER_WORKER = 8
"""How often a task is handed back in the hope that a worker with the right store or tool takes it."""

log = logging.getLogger("hardwon")


async def start(runtime: Runtime, request: state.StartRun) -> state.RunState:
    journal = runtime.journal
    store, run = await journal.identity(), journal.run(request.execution)
    uploaded = isinstance(request.input, dict) and UPLOADED in request.input
    if (entry := await run.get(ids.RUN_START, RunStart)) is None:
        given = read_input(map_strings(await _download(journal, run) if uploaded else request.input, well_formed))
        await journal.mark_open(run.execution)
        fields = await (_fresh(runtime, run, given) if isinstance(given, RunInput) else _retry(runtime, run, given))
        entry = RunStart(
            execution=run.execution,
            workflow_id=activity.info().workflow_id or "",
            temporal=runtime.temporal,
            time=request.time,
            project=journal.project,
            caller=request.caller,
            **fields,
        )
        entry = await run.put(ids.RUN_START, entry)
    elif entry.workflow_id != journal.scrub(activity.info().workflow_id or ""):
        raise UsageError(f"The execution id {run.execution} belongs to another workflow. Leave it out of the memo.")
    if uploaded:
        await journal.discard_upload(run.execution)
    return state.RunState(
        run=state.RunRef(run.execution, store),
        steps=len(entry.chain.steps),
        project=entry.project,
        scope=entry.scope,
        sinks=[state.Sink(name, sink.queue, sink.live, sink.awaited) for name, sink in runtime.projections.items()],
        history_events=runtime.settings.file.worker.history_events,
    )


async def end(run: RunJournal, request: state.EndRun) -> dict[str, Any]:
    failure = Failure(**vars(request.fault)) if request.fault else None
    ended = await close_run(run, cancelled=request.cancelled, failure=failure)
    answer = await run.text(ended.answer) if ended.answer and ended.answer.size <= limits.INLINE_ANSWER else None
    if ended.answer and (answer is None or len(answer.encode()) > limits.INLINE_ANSWER):
        reference = f"{run.execution}/blob.{ended.answer.blob}"
        return Result.of(await run.start(), ended, None).to_dict() | {"answer_ref": reference}
    return Result.of(await run.start(), ended, answer).to_dict()


def wrong_store(journal: Journal, execution: str) -> ApplicationError:
    message = (
        f"Run {execution} is not in this worker's journal ({journal.store.location}, project {journal.project}), "
        "so the worker leaves it alone. Give all of a project's workers and clients the same HARDWON_STORE."
    )
    log.warning(message)
    return ApplicationError(message, type="WrongStore")


async def _download(journal: Journal, run: RunJournal) -> Any:
    if (data := await journal.uploaded(run.execution)) is not None:
        return json.loads(data)
    error = wrong_store(journal, run.execution)
    raise error if activity.info().attempt < TRIES_FOR_ANOTHER_WORKER else UsageError(error.message)


async def _fresh(runtime: Runtime, run: RunJournal, given: RunInput) -> dict[str, Any]:
    return {
        **_checked(runtime, snapshot.of_input(given, runtime.settings, runtime.tools)),
        **given.model_dump(include={"scope", "metadata", "lessons", "learn", "protocol"}),
        "request": await run.keep(given.request),
        "inputs": await run.keep(json.dumps(given.inputs, ensure_ascii=False)),
    }


async def _retry(runtime: Runtime, run: RunJournal, given: RetryInput) -> dict[str, Any]:
    origin = runtime.journal.run(given.retry)
    began, ended = (
        await origin.get(ids.RUN_START, RunStart, fresh=True),
        await origin.get(ids.RUN_END, RunEnd),
    )
    if began is None or ended is None or ended.status != "failed":
        raise UsageError(f"{given.retry} is not a failed run in this project's journal, so it cannot be retried.")
    resolved = _checked(runtime, snapshot.of_chain(began.chain, runtime.settings, runtime.tools, given.model))
    await copy_good_turns(origin, run)
    texts = {name: await copy_text(origin, run, getattr(began, name)) for name in ("request", "inputs")}
    # Two retries of one run would each make the calls that it had not reached. The claim comes after the
    # copying, so that a retry which is stopped during that does not use it up.
    heir = await origin.put(ids.RETRIED, Retried(execution=run.execution))
    if heir.execution != run.execution:
        await runtime.journal.erase(run.execution)
        raise UsageError(f"{given.retry} was already retried, as {heir.execution}. Resume that run.")
    return {
        **resolved,
        **began.model_dump(include={"scope", "metadata", "lessons", "learn", "protocol"}),
        **texts,
        "derived_from": origin.execution,
    }


def _checked(runtime: Runtime, resolved: snapshot.Snapshot) -> dict[str, Any]:
    for alias in resolved.models:
        models.address(runtime.settings, alias)
    return vars(resolved)
