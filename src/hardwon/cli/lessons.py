"""The `failures`, `lessons`, `teach` and `stats` commands, which use the graph."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

from hardwon.cli.options import AnyScope, Json, OneScope, Since, moment, read_request
from hardwon.cli.output import note, say, say_json, table
from hardwon.errors import UsageError
from hardwon.util.formatting import count, duration, gain_with_interval, rate_with_interval
from hardwon.util.text import shorten

if TYPE_CHECKING:
    from hardwon.client.memory import ProjectMemory

T = TypeVar("T")
Share = Annotated[bool, Option("--share", help="Let runs in every scope of the project see what this teaches.")]


def failures(
    scope: AnyScope = None,
    since: Since = None,
    limit: Annotated[int, Option(metavar="N", help="The most clusters to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List failures by cluster, with their lessons."""
    earliest = moment(since)
    found = with_memory(lambda memory: memory.failures(scope=scope, since=earliest, limit=limit))
    if as_json:
        return say_json([asdict(cluster) for cluster in found])
    for cluster in found:
        seen = f"{count(cluster.count, 'time')}, {cluster.first_seen[:10]} to {cluster.last_seen[:10]}"
        say(f"{cluster.id}  {seen}, {f'scope {shorten(cluster.scope, 40)}' if cluster.scope else 'shared'}")
        say(f"  {' in '.join(filter(None, [cluster.error_type, cluster.tool]))}: {cluster.signature}")
        if cluster.status != "not taught":
            record = (
                f"given to {count(cluster.given, 'step')}, and it came back in {cluster.recurred} of {cluster.tested}"
            )
            say(f"  Lesson: {cluster.lesson}\n  {cluster.status.capitalize()}: {record}")
        say("".join(f"  {e['execution_id'] or e['id']}: {shorten(e['request'], 80)}\n" for e in cluster.examples))
    return None if found else note("No failure is recorded.")


def lessons(
    request: Annotated[str, Argument(metavar="REQUEST", help="A request, or - to read it from stdin.")],
    scope: OneScope = None,
    tools: Annotated[
        list[str] | None, Option("--tool", metavar="NAME", help="As for a step with just these tools.")
    ] = None,
    approach: Annotated[
        bool, Option("--approach", help="With --json: an object with the lessons, approach and examples.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what a request would be told."""
    request = read_request(request)
    recalled = with_memory(lambda memory: memory.recall(request, scope=scope, tools=tools))
    worked, listed = recalled.approach, [lesson.model_dump() for lesson in recalled.lessons]
    if as_json:
        whole = {"lessons": listed, "approach": worked and worked.model_dump()}
        examples = [example.model_dump() for example in recalled.examples]
        return say_json(whole | {"examples": examples} if approach else listed)
    for lesson in recalled.lessons:
        say(f"{lesson.id} ({lesson.score:.2f})\n  {lesson.lesson}")
    if worked:
        say(f"{worked.id} ({worked.score:.2f})\n  What worked: {', '.join(worked.tools)}")
    for example in reversed(recalled.examples):
        calls = "".join(f"  Call: {call.tool}\n" for call in example.calls or ())
        say(f"{example.id} ({example.score:.2f})\n  Request: {shorten(example.request, 200)}")
        say(f"{calls}  Answer: {shorten(example.answer, 200)}")
    return None if listed or worked or recalled.examples else note("Nothing that is recorded resembles this request.")


def teach(
    lesson: Annotated[str | None, Argument(metavar="[LESSON]", help="What agents should know.")] = None,
    request: Annotated[
        str | None, Option("--for", metavar="REQUEST", help="An example of the requests that need it.")
    ] = None,
    edit: Annotated[str | None, Option(metavar="ID", help="Replace this failure's or cluster's lesson.")] = None,
    data: Annotated[
        str | None, Option("--from", metavar="FILE", help="Import verified examples from a CSV or JSON Lines file.")
    ] = None,
    scope: OneScope = None,
    share: Share = False,
    tool: Annotated[str | None, Option(metavar="NAME", help="Give it only to steps that have this tool.")] = None,
    chain: Annotated[str | None, Option(metavar="NAME", help="With --from: only for this chain.")] = None,
    step: Annotated[
        str | None, Option(metavar="NAME", help="With --from: for this step, and not the one that answers.")
    ] = None,
    request_column: Annotated[str | None, Option(metavar="NAME", help="With --from: the requests' column.")] = None,
    expected_column: Annotated[str | None, Option(metavar="NAME", help="With --from: the answers' column.")] = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="With --from: only the first N rows.")] = None,
    as_json: Json = False,
) -> None:
    """Add a lesson, edit one, or import examples."""
    if data is not None and lesson is None and not (request or edit or tool):
        from hardwon.evals import cases, examples

        source, rows = examples.read(data, cases.Columns(request_column, expected_column), limit)
        imported = with_memory(
            lambda memory: memory.teach(rows, source=source, scope=scope, share=share, chain=chain, step=step)
        )
        return say_json(asdict(imported)) if as_json else say(f"Imported {source}. {imported.seen_by}")
    if lesson is None or data is not None or chain or step or request_column or expected_column or limit:
        raise UsageError("Give either a lesson, or --from with a file of examples. `hardwon teach -h` has the options.")
    if edit and not (request or tool or share):
        with_memory(lambda memory: memory.edit(str(edit), lesson))
    elif request and not edit:
        edit = with_memory(lambda memory: memory.add(lesson, request=request, scope=scope, tool=tool, share=share))
        if share:
            note("Runs in every scope of this project may be shown this lesson.")
    else:
        raise UsageError("Give --for with an example request to add a lesson, or --edit alone to change one.")

    from hardwon.learning import curation

    if curation.is_masked(lesson):
        note(curation.MASKED)
    return say_json({"id": edit}) if as_json else say(edit)


def stats(scope: AnyScope = None, since: Since = None, as_json: Json = False) -> None:
    """Show success rates, latency and tokens, by default of 30 days."""
    earliest = moment(since)
    found = with_memory(lambda memory: memory.stats(scope=scope, since=earliest))
    if as_json:
        return say_json(found)
    if not found["days"]:
        return note(f"No run has ended since {found['since'][:10]}.")
    rows = [("all runs", found["runs"])] if found["runs"]["count"] else []
    rows += [(f"{kind} {row['name']}", row) for kind in ("agent", "tool") for row in found[f"{kind}s"]]
    say(table([("", "COUNT", "SUCCESS", "P50", "P95", "P99"), *(_rates(*row) for row in rows)]) + "\n")
    days = [
        (d["day"], *(f"{d[key]:,}" for key in ("runs", "failed", "input_tokens", "output_tokens")))
        for d in found["days"]
    ]
    say(table([("DAY (UTC)", "RUNS", "FAILED", "INPUT TOKENS", "OUTPUT TOKENS"), *days]))
    return _say_gains(found["learning"])


def _say_gains(learning: dict[str, Any]) -> None:
    """Print the holdout's comparison and the learning curve, where there are any."""
    groups = ("with_learning", "control")
    if learning["holdout"]:
        rows = [
            (name, *(rate_with_interval(row[group]) for group in groups), gain_with_interval(row["difference"]))
            for name, row in learning["holdout"].items()
        ]
        say("\n" + table([("HOLDOUT", "WITH LEARNING", "CONTROL", "GAIN (95% INTERVALS)"), *rows]))
    if learning["curve"]:
        rows = [(day["day"], *(rate_with_interval(day[group]) for group in groups)) for day in learning["curve"]]
        say("\n" + table([("GOOD SCORES ON", "WITH LEARNING", "CONTROL"), *rows]))


def _rates(name: str, row: dict[str, Any]) -> tuple[str, ...]:
    latencies = [duration(row["latency_ms"][key] or 0) for key in ("p50", "p95", "p99")]
    return (shorten(name, 50), f"{row['count']:,}", f"{row['success_rate']:.0%}", *latencies)


def with_memory(work: Callable[[ProjectMemory], Awaitable[T]]) -> T:
    from hardwon.cli.session import open_services, wait_for
    from hardwon.client.memory import NO_GRAPH, ProjectMemory

    services = open_services()

    async def run() -> T:
        if (memory := services.open_memory(services.open_graph())) is None:
            raise UsageError(NO_GRAPH)
        await services.start(temporal=False)
        return await work(ProjectMemory(memory, services.open_journal(), services.settings.file.scope))

    return wait_for(run())
