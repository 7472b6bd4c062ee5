"""Builds the names that hardwon uses in Temporal for task queues, sync workflows and schedules."""

from __future__ import annotations

import re

from hardwon.core import evals, ids


def foreground(project: str, id: str) -> str:
    """Return the task queue of one foreground run, or of one eval's workflow."""
    return f"{project}-{id}"


def eval_runs(project: str, id: str) -> str:
    """Return the task queue of an eval's or a batch's runs.

    Trials wait for their runs, so on a shared queue the trials could take every slot and block the runs.
    """
    return f"{project}-{id}-runs"


def is_eval_runs(project: str, queue: str) -> bool:
    id = queue.removeprefix(f"{project}-").removesuffix("-runs")
    return evals.is_id(id) and queue == eval_runs(project, id)


def is_private(project: str, queue: str) -> bool:
    """Return whether only one command serves a queue, and no worker does. A queue that is not known counts too."""
    return (
        not queue or re.fullmatch(rf"{re.escape(project)}-[a-z]+-\d{{1,15}}-[0-9a-z]{{6}}(-runs)?", queue) is not None
    )


def server_of(project: str, queue: str) -> str:
    """Return the command that serves a queue which is not a foreground run's: `eval`, `batch` or `worker`."""
    return evals.kind_of(queue.removeprefix(f"{project}-")) if is_eval_runs(project, queue) else "worker"


def housekeeping_prefix(store: str) -> str:
    """Return the start of a store's housekeeping queue names. `store` is the result of `Journal.identity`."""
    identifier, _, project = store.partition("/")
    return f"{project}-housekeeping-{identifier}-"


def housekeeping(store: str, sink_address: str) -> str:
    """Return the housekeeping task queue for one store and one sink."""
    return housekeeping_prefix(store) + ids.digest(sink_address)[:8]


def sync_workflow(execution: str, sink: str) -> str:
    return f"{execution}-{sink}-sync"


def spare_retry_id(failed: str) -> str:
    """Return the workflow id for the retry of a run whose own id another run holds."""
    return f"{failed}-retry"


def chain_schedule(project: str, name: str) -> str:
    """Return the id of a schedule in hardwon.toml. No project's name has a colon, so two projects never share an id."""
    return f"{project}:{name}"


def activity_workflow(execution: str, attempt: str) -> str:
    """Return the id of the workflow in which one attempt at a tool call runs a user's activity."""
    return f"{execution}-{attempt}"


def cleanup_schedule(project: str) -> str:
    return f"{project}-cleanup"
