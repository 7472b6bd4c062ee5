"""Commands for data sets."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from hardwon.cli.options import AnyScope, Json, Meta, Since

app = Typer()


@app.command("eval")
def evaluate(
    file: Annotated[str, Argument(metavar="FILE", help="Cases as JSON Lines or CSV, with `request` and `expected`.")],
    chain: Annotated[
        list[str] | None, Option(metavar="NAME|FILE", help="Repeat it to compare chains with the first.")
    ] = None,
    model: Annotated[list[str] | None, Option(metavar="NAME", help="Repeat it to compare models likewise.")] = None,
    scorer: Annotated[
        str, Option(metavar="NAME", help="exact, number, contains, completes, or FILE.py:FUNCTION.")
    ] = "exact",
    request_column: Annotated[str | None, Option(metavar="NAME", help="The field that holds the request.")] = None,
    expected_column: Annotated[str | None, Option(metavar="NAME", help="The one with the right answer.")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Take only the first N cases.")] = None,
    concurrency: Annotated[
        int | None, Option(metavar="N", help="Runs at a time.  [default: 4, or 1 with the local model]")
    ] = None,
    min_pass: Annotated[float | None, Option(metavar="SHARE", help="Exit with 1 below this rate, such as 0.8.")] = None,
    max_regressions: Annotated[int | None, Option(metavar="N", min=0, help="Exit with 1 above this many.")] = None,
    protocol: Annotated[str | None, Option(metavar="native|text", help="How the model calls tools.")] = None,
    max_turns: Annotated[int | None, Option(metavar="N", help="The most turns for each step.")] = None,
    scope: Annotated[str | None, Option(metavar="NAME", help="For the cases that name no scope.")] = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="K=V", help="An input for every case. May be repeated.")
    ] = None,
    budget: Annotated[
        list[str] | None, Option(metavar="K=V", help="For each run: tokens=N, cost=DOLLARS or time=10m.")
    ] = None,
    no_lessons: Annotated[bool, Option("--no-lessons", help="Keep past failures out of the prompts.")] = False,
    learn: Annotated[bool, Option("--learn", help="Let later runs learn from these.")] = False,
    yes: Annotated[bool, Option("--yes", help="Let cases from `hardwon cases` repeat their side effects.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Cancel a paused eval of this command, and start over.")] = False,
    as_json: Json = False,
) -> None:
    """Score chains or models on a data set, and compare them.

    If it is stopped, the same command goes on with it.
    """
    from hardwon.cli import evals
    from hardwon.cli.arguments import pairs

    options = {
        "chains": chain or [],
        "models": model or [],
        "scorer": scorer,
        "request_column": request_column,
        "expected_column": expected_column,
        "limit": limit,
        "concurrency": concurrency,
        "protocol": protocol,
        "max_turns": max_turns,
        "scope": scope,
        "inputs": pairs("--input", inputs),
        "budget": pairs("--budget", budget),
        "lessons": not no_lessons,
        "learn": learn,
        "repeat": yes,
    }
    evals.evaluate(file, options, fresh, min_pass, max_regressions, as_json)


@app.command("evals")
def list_evals(
    id: Annotated[str | None, Argument(metavar="[ID]", help="An eval whose report is printed.")] = None,
    limit: Annotated[int, Option(metavar="N", min=1, help="The most evals to list.")] = 50,
    as_json: Json = False,
) -> None:
    """List evals, or print the report of one."""
    from hardwon.cli import evals

    evals.show(id, limit, as_json)


@app.command()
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
) -> None:
    """Export failed runs as cases for `hardwon eval`."""
    from hardwon.cli import evals
    from hardwon.cli.arguments import moment, pairs
    from hardwon.views.listing import Filters

    evals.cases(runs or [], Filters(status, scope, moment(since), pairs("--meta", meta), limit), chain, format, output)
