"""eval, evals and cases."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn, cast

from hardwon.cli import eval_tables
from hardwon.cli.output import note, reserve_stdout, say, say_json
from hardwon.cli.session import open_services, wait_for, with_client
from hardwon.errors import UsageError
from hardwon.evals import cancellation, export
from hardwon.evals.design import EvalOptions
from hardwon.evals.progress import Progress
from hardwon.evals.report import read_report, summaries
from hardwon.evals.runner import Evaluation
from hardwon.journal.locks import RunLocks
from hardwon.util.formatting import count
from hardwon.views.listing import Filters
from hardwon.worker.services import Services

AGAIN = "run the same `hardwon eval` command again to go on."


def evaluate(
    file: str,
    options: Mapping[str, Any],
    fresh: bool,
    min_pass: float | None,
    max_regressions: int | None,
    as_json: bool,
) -> NoReturn:
    if min_pass is not None and not 0 <= min_pass <= 1:
        raise UsageError(f"--min-pass takes a share from 0 to 1, such as 0.8, not {min_pass:g}.")
    if max_regressions is not None and len(options["chains"]) < 2 and len(options["models"]) < 2:
        raise UsageError("--max-regressions needs a baseline. Give --chain or --model twice.")
    reserve_stdout()
    with Progress() as progress:

        def farewell() -> str | None:
            progress.close()
            return evaluation.serving and f"{evaluation.serving} is paused: {AGAIN}"

        evaluation = Evaluation(Services(open_services().settings, progress.note), AGAIN, progress.show)
        report = wait_for(evaluation.run(file, cast(EvalOptions, options), fresh=fresh), farewell=farewell)
    problems = report.problems(min_pass=min_pass, max_regressions=max_regressions)
    say_json(report.to_dict() | {"problems": problems}) if as_json else say(eval_tables.report(report))
    for problem in problems:
        note(problem)
    sys.exit(bool(problems))


def show(id: str | None, limit: int, as_json: bool) -> None:
    services = open_services()
    journal, locks = services.open_journal(), RunLocks(services.settings)
    if id:
        report = wait_for(read_report(journal, locks, id))
        return say_json(report.to_dict()) if as_json else say(eval_tables.report(report))
    found = wait_for(summaries(journal, locks, limit))
    if as_json:
        return say_json([asdict(summary) for summary in found])
    return say(eval_tables.listing(found)) if found else note("There is no eval yet. Start one with `hardwon eval`.")


def cancel(id: str, as_json: bool) -> None:
    with_client(open_services(), lambda client: cancellation.cancel(client, id))
    say_json({"id": id, "status": "cancelled"}) if as_json else say(f"{id} cancelled")


def cases(runs: Sequence[str], filters: Filters, chain: str | None, format: str | None, output: Path | None) -> None:
    format = format or ("csv" if output and output.suffix.lower() == ".csv" else "jsonl")
    if format not in ("jsonl", "csv"):
        raise UsageError(f"The format cannot be {format!r}. Use jsonl or csv.")
    services = open_services()
    graph, journal = services.open_graph(), services.open_journal()
    rows = wait_for(export.named(graph, journal, runs) if runs else export.matching(graph, journal, filters, chain))
    if not rows:
        return note(f"No {filters.status} run matches, so there are no cases.")
    text = export.as_csv(rows) if format == "csv" else export.as_jsonl(rows)
    if output:
        _create(output, text)
    elif sys.stdout.isatty():
        say(text.removeprefix("\ufeff").rstrip())
    else:
        sys.stdout.buffer.write(text.encode())
    more = " That is --limit, so there may be more." * (not runs and len(rows) == filters.limit)
    return note(f"{count(len(rows), 'case')}.{more} Fill in `expected`, or evaluate with --scorer completes.")


def _create(path: Path, text: str) -> None:
    try:
        with path.open("xb") as file:
            file.write(text.encode())
    except OSError as error:
        raise UsageError(f"{path} cannot be created: {error.strerror}. Choose another --output.") from None
