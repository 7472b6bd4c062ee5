"""Commands that start and steer runs."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option, Typer

from hardwon.cli.options import By, Call, Id, Json, Meta, Model, Reason

app = Typer()


@app.command()
def run(
    request: Annotated[str, Argument(metavar="REQUEST", help="What to do, in quotes, or - to read it from stdin.")],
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
    """Stop a run or an eval."""
    from hardwon.cli import evals, runs
    from hardwon.core.evals import is_id

    (evals.cancel if is_id(id) else runs.cancel)(id, as_json)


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
