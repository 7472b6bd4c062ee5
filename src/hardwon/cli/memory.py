"""failures, lessons, teach and stats."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from datetime import datetime
from typing import Any, TypeVar

from hardwon.cli.output import note, say, say_json, table
from hardwon.cli.session import open_services, wait_for
from hardwon.client.memory import ProjectMemory
from hardwon.errors import UsageError
from hardwon.util.formatting import count, duration
from hardwon.util.text import shorten

T = TypeVar("T")


def failures(scope: str | None, since: datetime | None, limit: int, as_json: bool) -> None:
    found = _with_memory(lambda memory: memory.failures(scope=scope, since=since, limit=limit))
    if as_json:
        return say_json([asdict(cluster) for cluster in found])
    for cluster in found:
        seen = f"{count(cluster.count, 'time')}, {cluster.first_seen[:10]} to {cluster.last_seen[:10]}"
        say(f"{cluster.id}  {seen}, scope {shorten(cluster.scope, 40)}")
        say(f"  {' in '.join(filter(None, [cluster.error_type, cluster.tool]))}: {cluster.signature}")
        if cluster.status != "not taught":
            record = (
                f"given to {count(cluster.given, 'step')}, and it came back in {cluster.recurred} of {cluster.tested}"
            )
            say(f"  Lesson: {cluster.lesson}\n  {cluster.status.capitalize()}: {record}")
        say("".join(f"  {e['execution_id'] or e['id']}: {shorten(e['request'], 80)}\n" for e in cluster.examples))
    return None if found else note("No failure is recorded.")


def lessons(request: str, scope: str | None, tools: list[str] | None, as_json: bool, with_approach: bool) -> None:
    recalled = _with_memory(lambda memory: memory.recall(request, scope=scope, tools=tools))
    approach, listed = recalled.approach, [lesson.model_dump() for lesson in recalled.lessons]
    if as_json:
        return say_json(
            {"lessons": listed, "approach": approach and approach.model_dump()} if with_approach else listed
        )
    for lesson in recalled.lessons:
        say(f"{lesson.id} ({lesson.score:.2f})\n  {lesson.lesson}")
    if approach:
        say(f"{approach.id} ({approach.score:.2f})\n  What worked: {', '.join(approach.tools)}")
    return None if listed or approach else note("Nothing that is recorded resembles this request.")


def teach(
    lesson: str, request: str | None, edit: str | None, scope: str | None, tool: str | None, as_json: bool
) -> None:
    if edit and not request and not tool:
        _with_memory(lambda memory: memory.edit(str(edit), lesson))
    elif request and not edit:
        edit = _with_memory(lambda memory: memory.add(lesson, request=request, scope=scope, tool=tool))
    else:
        raise UsageError("Give --for with an example request to add a lesson, or --edit alone to change one.")
    say_json({"id": edit}) if as_json else say(edit)


def stats(scope: str | None, since: datetime | None, as_json: bool) -> None:
    found = _with_memory(lambda memory: memory.stats(scope=scope, since=since))
    if as_json:
        return say_json(found)
    if not found["days"]:
        return note(f"No run has ended since {found['since'][:10]}.")
    rows = [("all runs", found["runs"])] * bool(found["runs"]["count"])
    rows += [(f"{kind} {row['name']}", row) for kind in ("agent", "tool") for row in found[f"{kind}s"]]
    say(table([("", "COUNT", "SUCCESS", "P50", "P95", "P99"), *(_rates(*row) for row in rows)]) + "\n")
    days = [
        (d["day"], *(f"{d[key]:,}" for key in ("runs", "failed", "input_tokens", "output_tokens")))
        for d in found["days"]
    ]
    return say(table([("DAY (UTC)", "RUNS", "FAILED", "INPUT TOKENS", "OUTPUT TOKENS"), *days]))


def _rates(name: str, row: dict[str, Any]) -> tuple[str, ...]:
    latencies = [duration(row["latency_ms"][key] or 0) for key in ("p50", "p95", "p99")]
    return (shorten(name, 50), f"{row['count']:,}", f"{row['success_rate']:.0%}", *latencies)


def _with_memory(work: Callable[[ProjectMemory], Awaitable[T]]) -> T:
    services = open_services()

    async def run() -> T:
        if (memory := services.open_memory(services.open_graph())) is None:
            raise UsageError("This project keeps no graph. Set graph = true in hardwon.toml.")
        await services.start(temporal=False)
        return await work(ProjectMemory(memory, services.settings.scrubber(), services.settings.file.scope))

    return wait_for(run())
