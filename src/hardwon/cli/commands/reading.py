"""Commands that read and prune the record."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option, Typer

from hardwon.cli.options import AnyScope, Id, Json, Meta, OneScope, Since
from hardwon.errors import UsageError

app = Typer()


@app.command("list")
def list_(
    status: Annotated[
        str | None, Option(metavar="TEXT", help="running, waiting, paused, completed, failed or cancelled.")
    ] = None,
    scope: AnyScope = None,
    since: Since = None,
    meta: Meta = None,
    limit: Annotated[int, Option(metavar="N", help="The most runs to list.")] = 50,
    as_json: Json = False,
) -> None:
    """List the project's runs, newest first."""
    from hardwon.cli import listing
    from hardwon.cli.arguments import moment, pairs
    from hardwon.views.listing import Filters

    filters = Filters("running" if status == "paused" else status, scope, moment(since), pairs("--meta", meta), limit)
    listing.list_runs(filters, status == "paused", as_json)


@app.command()
def show(
    id: Id,
    call: Annotated[int | None, Option(metavar="N", help="Print the exact messages of call N.")] = None,
    format: Annotated[str, Option(metavar="tree|runtree", help="runtree prints LangSmith run objects.")] = "tree",
    as_json: Json = False,
) -> None:
    """Draw a run's tree."""
    from hardwon.cli import records

    if format not in ("tree", "runtree") or (format == "runtree" and call is not None):
        raise UsageError("--format takes tree or runtree, and runtree does not go with --call.")
    records.show(id, call, as_json, format == "runtree")


@app.command()
def failures(
    scope: AnyScope = None,
    since: Since = None,
    limit: Annotated[int, Option(metavar="N", help="The most clusters to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List failures by cluster, with their lessons."""
    from hardwon.cli import memory
    from hardwon.cli.arguments import moment

    memory.failures(scope, moment(since), limit, as_json)


@app.command()
def lessons(
    request: Annotated[str, Argument(metavar="REQUEST", help="A request, or - to read it from stdin.")],
    scope: OneScope = None,
    tools: Annotated[
        list[str] | None, Option("--tool", metavar="NAME", help="As for a step with just these tools.")
    ] = None,
    approach: Annotated[
        bool, Option("--approach", help="With --json: an object with the lessons and the approach.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what a request would be told."""
    from hardwon.cli import memory
    from hardwon.cli.arguments import read_request

    memory.lessons(read_request(request), scope, tools, as_json, approach)


@app.command()
def teach(
    lesson: Annotated[str, Argument(metavar="LESSON", help="What agents should know.")],
    request: Annotated[
        str | None, Option("--for", metavar="REQUEST", help="An example of the requests that need it.")
    ] = None,
    edit: Annotated[str | None, Option(metavar="ID", help="Replace this failure's or cluster's lesson.")] = None,
    scope: OneScope = None,
    tool: Annotated[str | None, Option(metavar="NAME", help="Give it only to steps that have this tool.")] = None,
    as_json: Json = False,
) -> None:
    """Add a lesson, or edit one."""
    from hardwon.cli import memory

    memory.teach(lesson, request, edit, scope, tool, as_json)


@app.command()
def stats(scope: AnyScope = None, since: Since = None, as_json: Json = False) -> None:
    """Show success rates, latency and tokens, by default of 30 days."""
    from hardwon.cli import memory
    from hardwon.cli.arguments import moment

    memory.stats(scope, moment(since), as_json)


@app.command()
def cleanup(
    dry_run: Annotated[bool, Option("--dry-run", help="Count, and delete nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Delete what retention no longer keeps."""
    from hardwon.cli import erasing

    erasing.cleanup(dry_run, as_json)


@app.command()
def forget(
    id: Annotated[str | None, Argument(metavar="[ID]", help="A run, or a lesson.")] = None,
    scope: Annotated[str | None, Option(metavar="NAME", help="Erase every run and failure of a scope.")] = None,
    as_json: Json = False,
) -> None:
    """Erase a run, a lesson or a scope."""
    from hardwon.cli import erasing

    erasing.forget(id, scope, as_json)
