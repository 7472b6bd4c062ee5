"""The `diff` command. It reads the journal, so it starts no service."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from difflib import unified_diff
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from hardwon.cli.options import Json
from hardwon.cli.output import say, say_json, table
from hardwon.util.formatting import change, count, dollars, duration
from hardwon.util.text import shorten

if TYPE_CHECKING:
    from hardwon.journal.journal import RunJournal
    from hardwon.journal.run_tree import RunTree
    from hardwon.views.diff import Comparison, Excerpt, FirstDifference, Totals


def diff(
    a: Annotated[str, Argument(metavar="A", help="An execution id, or a workflow id for its newest execution.")],
    b: Annotated[str, Argument(metavar="B", help="The run to compare it with.")],
    as_json: Json = False,
) -> None:
    """Show where two runs first part, and what came of it."""
    from hardwon.cli.session import open_services, wait_for
    from hardwon.journal.locks import RunLocks
    from hardwon.views import listing
    from hardwon.views.diff import compare

    services = open_services()
    journal, graph = services.open_journal(), services.open_graph()

    async def read(id: str) -> tuple[RunJournal, RunTree]:
        run = journal.run((await listing.need_start(graph, journal, id)).execution)
        return run, await listing.need_tree(run)

    async def both() -> Comparison:
        return await compare(await read(a), await read(b), RunLocks(services.settings))

    found = wait_for(both())
    if as_json:
        return say_json(asdict(found))
    return say("\n\n".join([f"A {found.ids[0]}\nB {found.ids[1]}", _first_difference(found.parting), *_tables(found)]))


def _first_difference(parting: FirstDifference | None) -> str:
    if parting is None:
        return "The runs were given the same and did the same."
    a, b = parting.a, parting.b
    if a and b and a.where == b.where:
        calls = f" (call {a.call} of A, {b.call} of B)" if a.call else ""
        heading = f"They first part at {a.where}{calls}:"
    else:
        heading = f"They first part where A {_has(a)} and B {_has(b)}:"
    old, new = (side.text.splitlines() if side else [] for side in (a, b))
    lines = list(unified_diff(old, new, lineterm="", n=2))
    if a and b and not lines and a.text != b.text:
        return f"{heading} only the line endings differ."
    return "\n".join([heading, *("  …" if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines[3:])])


def _has(excerpt: Excerpt | None) -> str:
    return f"has {excerpt.where}" if excerpt else "has got no further"


def _tables(found: Comparison) -> list[str]:
    a, b = found.a, found.b

    def row(name: str, field: str, write: Callable[[Any], str] = "{:,}".format) -> list[str]:
        values = getattr(a, field), getattr(b, field)
        return [name, *("unknown" if value is None else write(value) for value in values), change(*values, write)]

    totals = [
        ["", "A", "B", "CHANGE"],
        ["status", a.status, b.status, ""],
        ["output", shorten(a.output, 40), shorten(b.output, 40), ""],
        row("tokens", "tokens"),
        row("cost", "cost", dollars),
        row("time", "duration_ms", duration),
        row("model calls", "model_calls"),
        row("tool calls", "tool_calls"),
    ]
    if a.reused_calls or b.reused_calls:
        totals.append(row("reused calls", "reused_calls"))
    steps = [
        [shorten(pair.name, 40), _step(pair.a), _step(pair.b), "same" if pair.same_output else "differs"]
        for pair in found.steps
    ]
    return [table(totals), table([["STEP", "A", "B", "OUTPUT"], *steps])]


def _step(outcome: Totals | None) -> str:
    if outcome is None:
        return "not run"
    return "reused" if outcome.is_reused else f"{outcome.status}, {count(outcome.tokens, 'token')}"
