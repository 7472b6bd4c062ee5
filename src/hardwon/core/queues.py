"""The names that hardwon takes in Temporal: task queues, and the workflows and the schedule of housekeeping."""

from __future__ import annotations

from hardwon.core import evals, ids


def foreground(project: str, id: str) -> str:
    """Of one run, or of one eval's workflow."""
    return f"{project}-{id}"


def eval_runs(project: str, id: str) -> str:
    """The trials wait for their runs, so those have another queue, whose slots the trials cannot take up."""
    return f"{project}-{id}-runs"


def is_eval_runs(project: str, queue: str) -> bool:
    id = queue.removeprefix(f"{project}-").removesuffix("-runs")
    return evals.is_id(id) and queue == eval_runs(project, id)


def housekeeping_prefix(store: str) -> str:
    """`store` is a journal's identity: the store's id and the project."""
    identifier, _, project = store.partition("/")
    return f"{project}-housekeeping-{identifier}-"


def housekeeping(store: str, sink_address: str) -> str:
    return housekeeping_prefix(store) + ids.digest(sink_address)[:8]


def sync_workflow(execution: str, sink: str) -> str:
    return f"{execution}-{sink}-sync"


def cleanup_schedule(project: str) -> str:
    return f"{project}-cleanup"
