"""The commands for running a project in production."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hardwon.cli.options import AnyScope, Json, Model, moment
from hardwon.cli.output import note, reserve_stdout, say, say_json, table
from hardwon.errors import HardwonError
from hardwon.util.formatting import count, date_and_time
from hardwon.util.text import shorten

if TYPE_CHECKING:
    from hardwon.views.schedules import ScheduleSummary
    from hardwon.worker.services import Services


def retry(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Only these runs.")] = None,
    since: Annotated[
        str | None, Option(metavar="WHEN", help="Runs that ended within an age such as 12h, or after an ISO date.")
    ] = None,
    error: Annotated[str | None, Option(metavar="TYPE", help="Only this type of error, such as BadKey.")] = None,
    chain: Annotated[str | None, Option(metavar="NAME", help="Only this chain.")] = None,
    scope: AnyScope = None,
    model: Model = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs, and retry none.")] = False,
    as_json: Json = False,
) -> None:
    """Retry failed runs and failed items on the workers."""
    from hardwon.cli.session import open_services, with_client
    from hardwon.client import retries

    selection = retries.Selection(ids or (), moment(since), error, chain, scope)
    services = open_services()
    taken = with_client(services, lambda client: retries.retry(client, selection, model, dry_run=dry_run))
    if as_json:
        say_json([asdict(run) for run in taken])
    elif taken:
        rows = [
            (run.id, shorten(run.chain, 20), shorten(run.error, 40), f"{run.failed_items:,}", run.retried_by or "")
            for run in taken
        ]
        say(table([("ID", "CHAIN", "ERROR", "FAILED ITEMS", "RETRIED BY"), *rows]))
    if not taken:
        note("No failed run matches. A run is retried only once, and an eval retries its own runs.")
        _say_if_journal_is_empty(services)
    elif dry_run:
        note(f"{count(len(taken), 'run')} would be retried.")
    else:
        note(f"Queued {count(len(taken), 'run')} for `hardwon worker`. `hardwon list` shows how they do.")


def schedules(as_json: Json = False) -> None:
    """List the schedules, with their last and next run."""
    from hardwon.cli.session import open_services, with_client

    found = with_client(open_services(), lambda client: client.schedules())
    if as_json:
        say_json([asdict(schedule) for schedule in found])
    elif found:
        columns = ("NAME", "CRON", "CHAIN", "STATE", "NEXT (UTC)", "LAST (UTC)", "LAST RUN")
        say(table([columns, *map(_schedule_row, found)]))
    else:
        note("hardwon.toml has no schedules. Add one as [schedules.NAME], with `cron` and `request`.")
    if any(schedule.state == "not created" for schedule in found):
        note("`hardwon worker` creates a schedule when it starts. Start or restart it.")
    for schedule in found:
        if schedule.skipped:
            note(f"{schedule.name} skipped {count(schedule.skipped, 'run')}, because the run before had not ended.")


def _schedule_row(schedule: ScheduleSummary) -> tuple[str, ...]:
    last = schedule.last_run
    times = [date_and_time(time or "") for time in (schedule.next_run, last and last.time)]
    outcome = f"{last.id} {last.status}" if last else ""
    return schedule.name, schedule.cron, shorten(schedule.chain, 20), schedule.state, *times, outcome


def rebuild(as_json: Json = False) -> None:
    """Write the graph again from the journal."""
    from tqdm import tqdm

    from hardwon.cli.session import open_services, wait_for
    from hardwon.client import recovery

    reserve_stdout()
    services = open_services()
    wait_for(services.start(temporal=False))
    with tqdm(disable=None, leave=False) as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        rebuilt = wait_for(recovery.rebuild(services, progress))
    written = f"{count(rebuilt.runs, 'run')} and {count(rebuilt.teachings, 'record')} of what was taught"
    if as_json:
        say_json(asdict(rebuilt))
    else:
        say(f"Wrote {written} to the graph.")
    if not rebuilt.runs:
        _say_if_journal_is_empty(services)
    _fail_on(rebuilt.problems)


def recover(as_json: Json = False) -> None:
    """Give Temporal the unfinished runs that it has lost."""
    from hardwon.cli.session import open_services, with_client

    services = open_services()
    recovered = with_client(services, lambda client: client.recover())
    if as_json:
        say_json(asdict(recovered))
    else:
        say(f"Recovered {count(len(recovered.runs), 'run')}.")
    if recovered.runs:
        note("`hardwon worker` goes on with the workers' runs, and `hardwon resume` with the paused ones.")
    else:
        _say_if_journal_is_empty(services)
    _fail_on(recovered.problems)


def _say_if_journal_is_empty(services: Services) -> None:
    """Explain a command that found nothing to do, if the cause may be a mistyped store or project."""
    from hardwon.cli.session import wait_for

    journal = services.open_journal()
    if not wait_for(journal.executions()):
        note(
            f"The journal at {journal.store.location} has no run of the project {journal.project}. "
            "If it should, check HARDWON_STORE and the project's name."
        )


def _fail_on(problems: list[str]) -> None:
    if problems:
        raise HardwonError("\n".join(problems))
