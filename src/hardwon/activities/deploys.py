"""Serving runs during a deploy, while old and new workers poll one task queue.

A worker that lacks what a task needs hands the task back to Temporal, which offers it to the workers again.
"""

from __future__ import annotations

import inspect
import logging
from collections.abc import Mapping
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from hardwon.activities.runtime import Runtime
from hardwon.chains import versions
from hardwon.core import ids, payloads
from hardwon.core.failures import FailureKind
from hardwon.core.records import ToolSpec
from hardwon.errors import NotDefinedHere
from hardwon.journal import workers
from hardwon.journal.workers import WorkerInfo
from hardwon.tools.changes import parameters_digest, takes_same_parameters
from hardwon.tools.loading import python_chains
from hardwon.util.source import source_of

log = logging.getLogger("hardwon")


def describe_worker(runtime: Runtime, queue: str, identity: str) -> WorkerInfo:
    functions = [chain.function for _, chain in sorted(python_chains(runtime.tools).items())]
    return WorkerInfo(
        queue=queue,
        identity=identity,
        code=versions.of_code(runtime.settings),
        functions=ids.digest([source_of(code) for each in functions for code in (each, inspect.getmodule(each))]),
        chains=_chain_names(runtime),
        tools={name: parameters_digest(tool.spec) for name, tool in runtime.tools.items()},
    )


def hand_back(runtime: Runtime, message: str, *, retry: bool = True) -> None:
    """Raise the error that leaves this task to another worker, or return if the task has waited long enough.

    A process that serves its own runs, such as `hardwon run`, has no other worker to wait for.
    """
    info, limit = activity.info(), runtime.settings.file.worker.deploy_wait
    waited = (info.started_time - info.scheduled_time).total_seconds() if info.attempt > 1 else 0
    if runtime.listed_as and waited < limit:
        if info.attempt == 1 and retry:
            log.warning("%s\nThe run waits up to %g s for a worker that can go on with it.", message, limit)
        raise ApplicationError(
            runtime.journal.scrub.error(message[:4000]),
            type=FailureKind.NEEDS_ANOTHER_WORKER,
            non_retryable=not retry,
            # Temporal offers a task to each waiting poller in turn, so quick first tries soon reach every worker.
            next_retry_delay=timedelta(seconds=min(3, 0.1 + waited / 10)),
            category=ApplicationErrorCategory.BENIGN,
        ) from None


async def hand_back_start(runtime: Runtime, request: payloads.StartRun, error: NotDefinedHere) -> None:
    """Leave a run that names something unknown to a newer worker, or return if the run should be refused.

    The first error goes to the workflow, which shows that the run waits, and then asks again with `waiting` set.
    """
    if request.waiting or not await _is_up_to_date(runtime, request.version):
        hand_back(runtime, str(error), retry=request.waiting)


async def another_worker_has(runtime: Runtime, spec: ToolSpec) -> bool:
    """Return whether a live worker on this queue has a tool with the parameters of `spec`."""
    wanted = parameters_digest(spec)
    return any(worker.tools.get(spec.name) == wanted for worker in await _workers_on_queue(runtime))


async def has_other_versions(runtime: Runtime) -> bool:
    """Return whether a live worker on this queue has other Python files or Python chains than this one."""
    own = runtime.listed_as
    return own is not None and any(
        (worker.code, worker.functions) != (own.code, own.functions) for worker in await _workers_on_queue(runtime)
    )


async def changed_tools(runtime: Runtime, recorded: Mapping[str, ToolSpec]) -> dict[str, ToolSpec]:
    """Return this worker's version of each tool that no live worker has as the run recorded it."""
    changed = {}
    for name, spec in recorded.items():
        tool = None if spec.chain else runtime.tools.get(name)
        if tool is None or tool.spec.parameters == spec.parameters or takes_same_parameters(tool, spec.parameters):
            continue
        if not await another_worker_has(runtime, spec):
            changed[name] = tool.spec
    return changed


async def _is_up_to_date(runtime: Runtime, callers_version: str | None) -> bool:
    """Return whether this worker is known to have the newest project, so that a name which it lacks is a mistake."""
    own, settings = runtime.listed_as, runtime.settings
    if own is None:
        return True
    # A plain Temporal client gives no version. On the local stack, it is on this machine and so has these files.
    if callers_version != versions.of_project(settings) and (callers_version or not runtime.on_local_stack):
        return False
    chains = set(_chain_names(runtime))
    return versions.of_code(settings) == own.code and all(
        (worker.code, worker.tools) == (own.code, own.tools) and chains.issuperset(worker.chains)
        for worker in await _workers_on_queue(runtime)
    )


def _chain_names(runtime: Runtime) -> list[str]:
    return [*versions.chain_files(runtime.settings), *python_chains(runtime.tools)]


async def _workers_on_queue(runtime: Runtime) -> list[WorkerInfo]:
    if runtime.listed_as is None:
        return []
    return [worker for worker in await workers.live(runtime.journal) if worker.queue == runtime.listed_as.queue]
