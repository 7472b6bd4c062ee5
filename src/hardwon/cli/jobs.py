"""What `eval` and `batch` share: their common options, and running with a progress bar."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option

from hardwon.cli.options import MaxTurns, ToolProtocol, pairs
from hardwon.cli.output import reserve_stdout

if TYPE_CHECKING:
    from hardwon.evals.runs import Job

J = TypeVar("J", bound="Job")
T = TypeVar("T")

RequestColumn = Annotated[str | None, Option(metavar="NAME", help="The field that holds the request.")]
FirstCases = Annotated[int | None, Option(metavar="N", help="Take only the first N rows.")]
RunsAtOnce = Annotated[int | None, Option(metavar="N", help="Runs at a time.  [default: 4, or 1 with the local model]")]
CaseScope = Annotated[str | None, Option(metavar="NAME", help="For the rows that name no scope.")]
CaseInputs = Annotated[
    list[str] | None, Option("--input", metavar="K=V", help="An input for every row. May be repeated.")
]
CaseBudget = Annotated[
    list[str] | None, Option(metavar="K=V", help="For each run: tokens=N, cost=DOLLARS or time=10m.")
]
NoLessons = Annotated[bool, Option("--no-lessons", help="Keep lessons and examples out of the prompts.")]


def case_options(
    request_column: RequestColumn,
    limit: FirstCases,
    concurrency: RunsAtOnce,
    protocol: ToolProtocol,
    max_turns: MaxTurns,
    scope: CaseScope,
    inputs: CaseInputs,
    budget: CaseBudget,
    no_lessons: NoLessons,
) -> dict[str, Any]:
    """Return the options that both commands take, in the SDK's form."""
    return {
        "request_column": request_column,
        "limit": limit,
        "concurrency": concurrency,
        "protocol": protocol,
        "max_turns": max_turns,
        "scope": scope,
        "inputs": pairs("--input", inputs),
        "budget": pairs("--budget", budget),
        "lessons": not no_lessons,
    }


def run_job(kind: type[J], command: str, work: Callable[[J], Coroutine[Any, Any, T]]) -> T:
    """Run an eval or a batch with a progress bar. An interrupt says how to go on with it."""
    from hardwon.cli.session import open_services, wait_for
    from hardwon.evals.progress import Progress
    from hardwon.worker.services import Services

    how_to_go_on = f"run the same `hardwon {command}` command again to go on."
    reserve_stdout()
    with Progress() as progress:

        def interrupt_message() -> str | None:
            progress.close()
            return job.serving and f"{job.serving} is paused: {how_to_go_on}"

        job = kind(Services(open_services().settings, progress.note), how_to_go_on, progress.show)
        return wait_for(work(job), interrupt_message=interrupt_message)
