"""The `show` command. It reads the journal, so it starts no service."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hardwon.cli.options import Id, Json
from hardwon.cli.output import say, say_json
from hardwon.errors import HardwonError, RunNotFound, UsageError
from hardwon.util.text import well_formed

if TYPE_CHECKING:
    from hardwon.core.records import RunStart
    from hardwon.journal.journal import RunJournal
    from hardwon.worker.services import Services


def show(
    id: Id,
    call: Annotated[int | None, Option(metavar="N", help="Print the exact messages of call N.")] = None,
    format: Annotated[str, Option(metavar="tree|runtree", help="runtree prints LangSmith run objects.")] = "tree",
    as_json: Json = False,
) -> None:
    """Draw a run's tree."""
    if format not in ("tree", "runtree") or (format == "runtree" and call is not None):
        raise UsageError("--format takes tree or runtree, and runtree does not go with --call.")

    from hardwon.cli.session import open_services, wait_for

    wait_for(_show(open_services(), id, call, as_json, as_runtree=format == "runtree"))


async def _show(services: Services, id: str, call: int | None, as_json: bool, as_runtree: bool) -> None:
    from hardwon.cli import show_text
    from hardwon.journal import inbox, waits
    from hardwon.journal.locks import RunLocks
    from hardwon.sinks.span_builder import SpanBuilder
    from hardwon.tracing.runtree import run_object
    from hardwon.views import listing, run_details
    from hardwon.views.status import read_state

    journal = services.open_journal()
    if (start := await listing.find_start(services.open_graph(), journal, well_formed(id))) is None:
        raise await _not_in_journal(services, id)
    run = journal.run(start.execution)
    tree = await listing.need_tree(run)
    if as_runtree:
        return say_json([run_object(span) async for span in SpanBuilder(run, tree).spans()])
    if call is not None:
        detail = await run_details.call_detail(run, tree, call)
        return say_json(detail) if as_json else say(show_text.call_text(detail))
    state = await read_state(run, tree.end, RunLocks(services.settings))
    waiting = [] if tree.end else await _outages(services, run, start)
    waiting += [wait.describe() for wait in state.waits]
    if as_json:
        record = await run_details.as_json(run, tree, state)
        listed = {"approvals": waits.approvals_among(state.waits), "waits": state.waits}
        return say_json(record | {"waiting": waiting} | {key: [*map(asdict, some)] for key, some in listed.items()})
    lines = [*show_text.run_lines(tree, state), *show_text.feedback_lines(await run_details.feedback(run))]
    lines += run_details.untaken_events(await inbox.read(run))
    return say("\n".join([*lines, *(f"Waiting for {reason}" for reason in waiting)]))


async def _not_in_journal(services: Services, id: str) -> HardwonError:
    """Return the error for a run that the journal lacks. Temporal may know it as queued, or refused by a worker."""
    from temporalio.service import RPCError

    from hardwon.client.client import Client
    from hardwon.temporal import lookup

    with suppress(HardwonError, RPCError):
        async with Client(services, await services.connect_temporal()) as client:
            handle = await client.get(id)
            if result := await handle.ended():
                return HardwonError(f"{result.summary}\nIt is not in the journal here, so there is no more to show.")
            workflow = await lookup.describe(client.temporal, handle.workflow_id)
            if workflow and (reasons := (await lookup.read_memo(workflow)).waiting):
                return HardwonError(f"{handle.id} has not begun. It waits for {reasons[0]}")
            return HardwonError(
                f"{handle.id} is on the queue {handle.task_queue}, and not yet in the journal here. "
                "Is `hardwon worker` running, with this HARDWON_STORE?"
            )
    return RunNotFound(id)


async def _outages(services: Services, run: RunJournal, start: RunStart) -> list[str]:
    """Return the outages and the sleeps that a run is waiting out, or none if Temporal cannot be reached."""
    from temporalio.service import RPCError

    from hardwon.temporal import lost_runs
    from hardwon.views.workflow_state import read_workflow_state

    with suppress(HardwonError, RPCError):
        client = await services.connect_temporal()
        if await lost_runs.find(client, run):
            return [f"`hardwon resume {start.execution}`, because Temporal has lost this run"]
        return list((await read_workflow_state(client, run, start.workflow_id)).outages)
    return []
