"""The `eval`, `evals` and `cases` commands."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

from hardwon.cli.jobs import (
    CaseBudget,
    CaseInputs,
    CaseScope,
    FirstCases,
    NoLessons,
    RequestColumn,
    RunsAtOnce,
    case_options,
    run_job,
)
from hardwon.cli.options import AnyScope, Json, MaxTurns, Meta, Since, ToolProtocol, moment, pairs
from hardwon.cli.output import note, say, say_json
from hardwon.errors import UsageError
from hardwon.util.formatting import count


def evaluate(
    file: Annotated[str, Argument(metavar="FILE", help="Cases as JSON Lines or CSV, with `request` and `expected`.")],
    chain: Annotated[
        list[str] | None, Option(metavar="NAME|FILE", help="Repeat it to compare chains with the first.")
    ] = None,
    model: Annotated[list[str] | None, Option(metavar="NAME", help="Repeat it to compare models likewise.")] = None,
    scorer: Annotated[
        str, Option(metavar="NAME", help="exact, number, contains, completes, judge:FILE or FILE.py:FUNCTION.")
    ] = "exact",
    judge_model: Annotated[str | None, Option(metavar="NAME", help="The model of a judge: scorer.")] = None,
    compare: Annotated[
        str | None, Option(metavar="lessons", help="Compare the chain without and with what was learnt.")
    ] = None,
    request_column: RequestColumn = None,
    expected_column: Annotated[str | None, Option(metavar="NAME", help="The one with the right answer.")] = None,
    limit: FirstCases = None,
    concurrency: RunsAtOnce = None,
    min_pass: Annotated[float | None, Option(metavar="SHARE", help="Exit with 1 below this rate, such as 0.8.")] = None,
    max_regressions: Annotated[int | None, Option(metavar="N", min=0, help="Exit with 1 above this many.")] = None,
    protocol: ToolProtocol = None,
    max_turns: MaxTurns = None,
    scope: CaseScope = None,
    inputs: CaseInputs = None,
    budget: CaseBudget = None,
    no_lessons: NoLessons = False,
    learn: Annotated[bool, Option("--learn", help="Make scores feedback, and `expected` the correction.")] = False,
    attempts: Annotated[int, Option(metavar="N", help="With --learn: try a case up to N times, with a hint.")] = 1,
    thumbs_only: Annotated[bool, Option("--thumbs-only", help="With --learn: give no corrections.")] = False,
    share: Annotated[bool, Option("--share", help="With --learn: give the examples to every scope.")] = False,
    yes: Annotated[bool, Option("--yes", help="Let cases from `hardwon cases` repeat their side effects.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Cancel a paused eval of this command, and start over.")] = False,
    as_json: Json = False,
) -> None:
    """Score chains or models on a data set, and compare them.

    If it is stopped, the same command goes on with it.
    """
    from hardwon.cli import eval_text
    from hardwon.evals.design import EvalOptions
    from hardwon.evals.runner import Evaluation

    options = case_options(request_column, limit, concurrency, protocol, max_turns, scope, inputs, budget, no_lessons)
    options |= {
        "chains": chain or [],
        "models": model or [],
        "compare": compare,
        "scorer": scorer,
        "judge_model": judge_model,
        "expected_column": expected_column,
        "learn": learn,
        "attempts": attempts,
        "thumbs_only": thumbs_only,
        "share": share,
        "repeat": yes,
    }
    if min_pass is not None and not 0 <= min_pass <= 1:
        raise UsageError(f"--min-pass takes a share from 0 to 1, such as 0.8, not {min_pass:g}.")
    if max_regressions is not None and not compare and len(options["chains"]) < 2 and len(options["models"]) < 2:
        raise UsageError("--max-regressions needs a baseline. Give --chain or --model twice, or --compare lessons.")
    report = run_job(Evaluation, "eval", lambda job: job.run(file, cast(EvalOptions, options), fresh=fresh))
    problems = report.problems(min_pass=min_pass, max_regressions=max_regressions)
    if as_json:
        say_json(report.to_dict() | {"problems": problems})
    else:
        say(eval_text.report(report))
    for problem in problems:
        note(problem)
    sys.exit(bool(problems))


def list_evals(
    id: Annotated[str | None, Argument(metavar="[ID]", help="An eval whose report is printed.")] = None,
    limit: Annotated[int, Option(metavar="N", min=1, help="The most evals to list.")] = 50,
    as_json: Json = False,
) -> None:
    """List evals, or print the report of one."""
    from hardwon.cli import eval_text
    from hardwon.cli.session import open_services, wait_for
    from hardwon.evals.report import read_report, summaries
    from hardwon.journal.locks import RunLocks

    services = open_services()
    journal, locks = services.open_journal(), RunLocks(services.settings)
    if id:
        report = wait_for(read_report(journal, locks, id))
        return say_json(report.to_dict()) if as_json else say(eval_text.report(report))
    found = wait_for(summaries(journal, locks, limit))
    if as_json:
        return say_json([asdict(summary) for summary in found])
    return say(eval_text.listing(found)) if found else note("There is no eval yet. Start one with `hardwon eval`.")


def cases(
    runs: Annotated[list[str] | None, Argument(metavar="[ID]...", help="These runs, in place of the filters.")] = None,
    status: Annotated[str, Option(metavar="NAME", help="Only runs with this status.")] = "failed",
    chain: Annotated[str | None, Option(metavar="NAME", help="Only runs of this chain.")] = None,
    scope: AnyScope = None,
    since: Since = None,
    meta: Meta = None,
    limit: Annotated[int, Option(metavar="N", help="The most cases, newest first.")] = 1000,
    format: Annotated[str | None, Option(metavar="jsonl|csv", help="By default, as --output ends, or jsonl.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="A new file to write.")] = None,
    as_json: Json = False,
) -> None:
    """Export failed runs as cases for `hardwon eval`."""
    from hardwon.cli.session import open_services, wait_for
    from hardwon.evals import export
    from hardwon.views.listing import Filters

    filters = Filters(status, scope, moment(since), pairs("--meta", meta), limit)
    format = format or ("csv" if output and output.suffix.lower() == ".csv" else "jsonl")
    if format not in ("jsonl", "csv"):
        raise UsageError(f"The format cannot be {format!r}. Use jsonl or csv.")
    services = open_services()
    graph, journal = services.open_graph(), services.open_journal()
    rows = wait_for(export.named(graph, journal, runs) if runs else export.matching(graph, journal, filters, chain))
    text = export.as_csv(rows) if format == "csv" else export.as_jsonl(rows)
    if rows and output:
        _create(output, text)
    if as_json:
        say_json(rows)
    elif rows and not output:
        _print_export(text)
    if not rows:
        return note(f"No {filters.status} run matches, so there are no cases.")
    more = " That is --limit, so there may be more." if not runs and len(rows) == limit else ""
    return note(f"{count(len(rows), 'case')}.{more} Fill in `expected`, or evaluate with --scorer completes.")


def _print_export(text: str) -> None:
    """Print an export: escaped on a terminal, and byte for byte into a file or a pipe."""
    if sys.stdout.isatty():
        say(text.removeprefix("\ufeff").rstrip())
    else:
        sys.stdout.buffer.write(text.encode())


def _create(path: Path, text: str) -> None:
    try:
        with path.open("xb") as file:
            file.write(text.encode())
    except OSError as error:
        raise UsageError(f"{path} cannot be created: {error.strerror}. Choose another --output.") from None
