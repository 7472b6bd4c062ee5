"""The commands and their options. Each imports its work when it is called, so that --help is quick."""

from __future__ import annotations

import atexit
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hardwon.cli.output import note, say
from hardwon.core.errors import HardwonError, UsageError

app = typer.Typer(
    help="Run LLM agent chains on Temporal. They resume after a crash and learn from their failures.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Json = Annotated[bool, Option("--json", help="Print one JSON value and nothing else.")]
Id = Annotated[str, Argument(metavar="ID", help="An execution id, or a workflow id for its newest execution.")]
Model = Annotated[
    str | None, Option(metavar="NAME", help="A [models] entry, `local`, or a name that the server knows.")
]
Meta = Annotated[list[str] | None, Option("--meta", metavar="K=V", help="Metadata. May be repeated.")]

Call = Annotated[str | None, Option(metavar="NAME", help="Which one, if several wait. `list` names them.")]
By = Annotated[str | None, Option(metavar="NAME", help="Who answers. By default, your user name.")]
Reason = Annotated[str, Option(metavar="TEXT", help="Kept in the record. After a rejection, the agent reads it.")]
AnyScope = Annotated[str | None, Option(metavar="NAME", help="Only this scope.")]
OneScope = Annotated[str, Option(metavar="NAME", help="Whose lessons.")]
Since = Annotated[str | None, Option(metavar="WHEN", help="An age such as 2h or 7d, or an ISO date.")]


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"hardwon {version('hardwon')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def run(
    request: Annotated[str, Argument(metavar="REQUEST", help="What to do, or - to read it from stdin.")],
    chain: Annotated[str | None, Option(metavar="NAME|FILE", help="The chain to run.  [default: agent]")] = None,
    model: Model = None,
    protocol: Annotated[str | None, Option(metavar="native|text", help="How the model calls tools.")] = None,
    max_turns: Annotated[int | None, Option(metavar="N", help="The most turns for each step.")] = None,
    id: Annotated[
        str | None, Option(metavar="TEXT", help="The workflow id. The same request again joins that run.")
    ] = None,
    scope: Annotated[str | None, Option(metavar="NAME", help="Whose run this is. Lessons stay in their scope.")] = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="K=V", help="A named input. May be repeated.")
    ] = None,
    meta: Meta = None,
    budget: Annotated[
        list[str] | None, Option(metavar="K=V", help="tokens=N, cost=DOLLARS or time=10m. May be repeated.")
    ] = None,
    continues: Annotated[
        str | None, Option("--continue", metavar="ID", help="Follow up a run, with its turns.")
    ] = None,
    no_lessons: Annotated[bool, Option("--no-lessons", help="Keep past failures out of the prompts.")] = False,
    no_learn: Annotated[bool, Option("--no-learn", help="Let later runs learn nothing from this one.")] = False,
    detach: Annotated[bool, Option("--detach", help="Leave the run to `hardwon worker`, and print its id.")] = False,
    as_json: Json = False,
) -> None:
    """Run a chain, starting the local stack if needed."""
    from hardwon.cli import runs
    from hardwon.cli.arguments import pairs, read_request

    options = {
        "chain": chain,
        "model": model,
        "protocol": protocol,
        "max_turns": max_turns,
        "scope": scope,
        "inputs": pairs("--input", inputs),
        "metadata": pairs("--meta", meta),
        "budget": pairs("--budget", budget),
        "continues": continues,
        "lessons": not no_lessons,
        "learn": not no_learn,
    }
    (runs.detach if detach else runs.run)(read_request(request), id, options, as_json)


@app.command()
def resume(
    id: Annotated[str | None, Argument(metavar="[ID]", help="By default, every paused run from this machine.")] = None,
    model: Model = None,
    as_json: Json = False,
) -> None:
    """Go on with a paused run, or retry a failed one."""
    from hardwon.cli import runs

    runs.resume(id, model, as_json)


@app.command()
def cancel(id: Id, as_json: Json = False) -> None:
    """Stop a run."""
    from hardwon.cli import runs

    runs.cancel(id, as_json)


@app.command()
def approve(id: Id, call: Call = None, by: By = None, reason: Reason = "", as_json: Json = False) -> None:
    """Let a waiting step or tool call go ahead."""
    from hardwon.cli import approvals

    approvals.answer(id, True, call, by, reason, as_json)


@app.command()
def reject(id: Id, call: Call = None, by: By = None, reason: Reason = "", as_json: Json = False) -> None:
    """Refuse a waiting step or tool call."""
    from hardwon.cli import approvals

    approvals.answer(id, False, call, by, reason, as_json)


@app.command()
def fork(
    id: Id,
    step: Annotated[str, Option(metavar="NAME", help="The first step that is run again.")],
    turn: Annotated[int | None, Option(metavar="N", help="Its first turn that is run again, counted from 1.")] = None,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="The step's new prompt, a template.")] = None,
    system: Annotated[str | None, Option(metavar="TEXT", help="Its new system prompt.")] = None,
    model: Model = None,
    chain: Annotated[str | None, Option(metavar="NAME|FILE", help="The chain that goes on from there.")] = None,
    result: Annotated[str | None, Option(metavar="TEXT", help="What that turn's tool call returns instead.")] = None,
    call: Annotated[int | None, Option(metavar="N", help="Which of that turn's calls, counted from 1.")] = None,
    yes: Annotated[bool, Option("--yes", help="Repeat calls with side effects without asking.")] = False,
    as_json: Json = False,
) -> None:
    """Run an ended run again from a step or a turn, with a change."""
    from hardwon.cli import runs

    changes = {"prompt": prompt, "system": system, "model": model, "chain": chain, "result": result}
    runs.fork(id, step, {**changes, "turn": turn, "call": call, "repeat": yes}, as_json)


@app.command()
def worker(
    model: Model = None,
    log_format: Annotated[str | None, Option(metavar="text|json", help="How log lines are written.")] = None,
) -> None:
    """Serve the project's task queue and its cleanup schedule."""
    from hardwon.cli import runs

    runs.worker(model, log_format)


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
    from hardwon.client.listing import Filters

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
    scope: OneScope = "default",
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
    scope: OneScope = "default",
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


@app.command()
def init(folder: Annotated[Path, Argument(metavar="[FOLDER]", help="Where to write it.")] = Path()) -> None:
    """Write a starter project."""
    from hardwon.cli import project

    project.init(folder)


@app.command()
def check(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="One chain file.")] = None,
    as_json: Json = False,
) -> None:
    """Validate settings, tools and chains without running them."""
    from hardwon.cli import project

    project.check(file, as_json)


@app.command()
def up(
    model: Annotated[str | None, Option(metavar="local", help="Serve the local model too.")] = None,
    as_json: Json = False,
) -> None:
    """Start local Temporal and Neo4j, installing them if needed."""
    from hardwon.cli import stack

    stack.up(model, as_json)


@app.command()
def down() -> None:
    """Stop the local stack. Its data stays."""
    from hardwon.cli import stack

    stack.down()


@app.command()
def status(as_json: Json = False) -> None:
    """Say what is running."""
    from hardwon.cli import stack

    stack.status(as_json)


@app.command()
def env() -> None:
    """Print export lines for the Temporal CLI and Neo4j clients."""
    from hardwon.cli import stack

    stack.env()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    code: object = 0
    try:
        app(prog_name="hardwon")
    except HardwonError as error:
        note(str(error))
        code = 2 if isinstance(error, UsageError) else 1
    except SystemExit as leaving:
        code = leaving.code
    # Python's own exit would wait for the threads of tools that timed out, and of Temporal's client.
    atexit._run_exitfuncs()
    try:
        sys.stdout.flush()
    finally:
        os._exit(code if isinstance(code, int) else 1 if code else 0)
