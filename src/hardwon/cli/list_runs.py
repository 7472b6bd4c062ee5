"""The `list` command. It starts no service: if the graph is down, it reads the journal."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hardwon.cli.options import AnyScope, Json, Meta, Since, moment, pairs
from hardwon.cli.output import note, say, say_json, table
from hardwon.errors import HardwonError
from hardwon.util.formatting import count, date_and_time, duration
from hardwon.util.text import shorten

if TYPE_CHECKING:
    from hardwon.views.listing import RunSummary

_WAITS_SHOWN = 10


def list_runs(
    status: Annotated[
        str | None,
        Option(metavar="TEXT", help="queued, running, waiting, paused, completed, failed, recovered or cancelled."),
    ] = None,
    scope: AnyScope = None,
    since: Since = None,
    meta: Meta = None,
    limit: Annotated[int, Option(metavar="N", help="The most runs to list.")] = 50,
    as_json: Json = False,
) -> None:
    """List the project's runs, newest first."""
    from hardwon.cli.session import open_services, wait_for
    from hardwon.journal import workers
    from hardwon.journal.locks import RunLocks
    from hardwon.views import listing

    filters = listing.Filters(status, scope, moment(since), pairs("--meta", meta), limit)
    services = open_services()
    graph, journal, locks = services.open_graph(), services.open_journal(), RunLocks(services.settings)

    async def read() -> list[RunSummary]:
        temporal, local = None, services.stack.temporal()
        is_stopped = services.temporal_is_local and not (local and local.running)
        if status == "queued":
            temporal = await services.connect_temporal()
        elif status is None and not is_stopped:
            try:
                temporal = await services.connect_temporal()
            except HardwonError as error:
                note(f"Queued runs are left out. {error}")
        return await listing.list_runs(graph, journal, filters, locks, temporal)

    runs = wait_for(read())
    is_filtered = filters != listing.Filters(limit=limit)
    if as_json:
        say_json([asdict(run) for run in runs])
    elif runs:
        say(_as_text(runs))
    else:
        note("No run matches." if is_filtered else "This project has no runs. Start one with `hardwon run`.")
    is_whole_list = not is_filtered and len(runs) < limit
    if graph and is_whole_list and (missing := wait_for(listing.count_unlisted(journal, runs))):
        note(f"The graph lacks {count(missing, 'run')} of the journal. If Neo4j lost its data, run `hardwon rebuild`.")
    if any(run.status == "queued" for run in runs) and not wait_for(workers.live(journal)):
        note("No worker serves this project, so its queued runs wait. Start one with `hardwon worker`.")


def _as_text(runs: list[RunSummary]) -> str:
    """Return a table of runs, with each run's open requests under its row."""
    columns = ("ID", "STATUS", "STARTED (UTC)", "TOOK", "TOKENS", "CHAIN", "REQUEST")
    header, *rows = table([columns, *map(_row, runs)]).split("\n")
    lines = [header]
    for run, row in zip(runs, rows, strict=True):
        lines.append(row)
        if run.retried_by:
            lines.append(f"  retried by {run.retried_by}")
        lines += [f"  {wait.describe(300)}" for wait in run.waits[:_WAITS_SHOWN]]
        if len(run.waits) > _WAITS_SHOWN:
            lines.append(f"  and {len(run.waits) - _WAITS_SHOWN:,} more")
    return "\n".join(lines)


def _row(run: RunSummary) -> tuple[str, ...]:
    took = tokens = ""
    if run.duration_ms is not None:
        took, tokens = duration(run.duration_ms), f"{run.usage.total_tokens:,}"
    started = date_and_time(run.start_time)
    return run.id, run.status, started, took, tokens, shorten(run.chain, 20), shorten(run.request, 50)
