"""The `batch` command."""

from __future__ import annotations

import sys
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
from hardwon.cli.options import Json, MaxTurns, ToolProtocol
from hardwon.cli.output import note, say, say_json
from hardwon.util.formatting import count, dollars


def batch(
    file: Annotated[str, Argument(metavar="FILE", help="Rows as CSV or JSON Lines, each with a `request`.")],
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="The results, as .jsonl or .csv.")],
    chain: Annotated[str | None, Option(metavar="NAME|FILE", help="The chain that each row is given to.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="The model of the steps that name none.")] = None,
    request_column: RequestColumn = None,
    limit: FirstCases = None,
    concurrency: RunsAtOnce = None,
    protocol: ToolProtocol = None,
    max_turns: MaxTurns = None,
    scope: CaseScope = None,
    inputs: CaseInputs = None,
    budget: CaseBudget = None,
    no_lessons: NoLessons = False,
    no_learn: Annotated[bool, Option("--no-learn", help="Keep later runs from learning from these.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Run every row anew, and replace the output.")] = False,
    as_json: Json = False,
) -> None:
    """Run a chain on each row of a file, and write the results in order.

    The same command goes on after a crash, and retries only the rows that failed.
    """
    from hardwon.batches.runner import Batch, BatchOptions
    from hardwon.cli.eval_text import by_type

    options = case_options(request_column, limit, concurrency, protocol, max_turns, scope, inputs, budget, no_lessons)
    options |= {"chain": chain, "model": model, "learn": not no_learn}
    done = run_job(Batch, "batch", lambda job: job.run(file, output, cast(BatchOptions, options), fresh=fresh))
    if as_json:
        say_json(done.to_dict())
    else:
        say(f"{done.id}: {done.completed:,} of {count(done.rows, 'row')} completed, in {done.output}")
        say(f"{done.usage.total_tokens:,} tokens, cost {dollars(done.cost)}")
    if done.failed:
        note(f"Not completed: {by_type(done.errors)}. Run the same command again to retry the rows that failed.")
    sys.exit(bool(done.failed))
