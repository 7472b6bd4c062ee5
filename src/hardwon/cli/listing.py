"""list. It starts no service: without the graph it reads the journal."""

from __future__ import annotations

from dataclasses import asdict, replace

from hardwon.cli import approvals
from hardwon.cli.output import note, say, say_json, table
from hardwon.cli.session import open_services, wait_for
from hardwon.journal.locks import RunLocks
from hardwon.util.formatting import duration
from hardwon.util.text import shorten
from hardwon.views import listing

_LISTED = 10


def list_runs(filters: listing.Filters, only_paused: bool, as_json: bool) -> None:
    services = open_services()
    asked = replace(filters, limit=2**31 - 1) if only_paused else filters
    runs = wait_for(listing.list_runs(services.open_graph(), services.open_journal(), asked))
    paused = set(RunLocks(services.settings).paused()) & {run.id for run in runs if run.status == "running"}
    runs = [run for run in runs if run.id in paused or not only_paused][: filters.limit]
    if as_json:
        return say_json([asdict(run) | {"paused": run.id in paused} for run in runs])
    if not runs:
        return note(
            "No run matches. Start one with `hardwon run`. A detached run is listed once a worker has begun it."
        )
    rows = [("ID", "STATUS", "STARTED (UTC)", "TOOK", "TOKENS", "CHAIN", "REQUEST")]
    for run in runs:
        status = listing.standing(run.approvals, run.id in paused) if run.status == "running" else run.status
        took, tokens = (
            ("", "") if run.duration_ms is None else (duration(run.duration_ms), f"{run.usage.total_tokens:,}")
        )
        started = run.start_time[:19].replace("T", " ")
        rows.append((run.id, status, started, took, tokens, shorten(run.chain, 20), shorten(run.request, 50)))
    header, *lines = table(rows).split("\n")
    asks = [[f"  approval of {approvals.describe(one, 300)}" for one in run.approvals[:_LISTED]] for run in runs]
    more = [[f"  and {len(run.approvals) - _LISTED:,} more"] * (len(run.approvals) > _LISTED) for run in runs]
    return say(
        "\n".join(
            [
                header,
                *(text for parts in zip(lines, asks, more, strict=True) for text in (parts[0], *parts[1], *parts[2])),
            ]
        )
    )
