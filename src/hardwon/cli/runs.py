"""The `run`, `resume`, `cancel`, `fork` and `worker` commands."""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, cast

from typer import Argument, Option

from hardwon.cli.options import (
    History,
    Id,
    Inputs,
    Json,
    MaxTurns,
    Meta,
    Model,
    ToolProtocol,
    pairs,
    read_history,
    read_request,
)
from hardwon.cli.output import note, reserve_stdout, say, say_json
from hardwon.errors import HardwonError, UsageError

if TYPE_CHECKING:
    from hardwon.client.inputs import ForkOptions, RunOptions
    from hardwon.core.result import Result
    from hardwon.runner.foreground import Foreground


def run(
    request: Annotated[str, Argument(metavar="REQUEST", help="What to do, in quotes, or - to read it from stdin.")],
    chain: Annotated[str | None, Option(metavar="NAME|FILE", help="The chain to run.  [default: agent]")] = None,
    files: Annotated[
        list[str] | None, Option("--file", metavar="PATH", help="An image or a PDF to send. May be repeated.")
    ] = None,
    model: Model = None,
    protocol: ToolProtocol = None,
    max_turns: MaxTurns = None,
    id: Annotated[
        str | None, Option(metavar="TEXT", help="The workflow id. The same request again joins that run.")
    ] = None,
    scope: Annotated[str | None, Option(metavar="NAME", help="Whose run this is. Lessons stay in their scope.")] = None,
    inputs: Inputs = None,
    meta: Meta = None,
    budget: Annotated[
        list[str] | None, Option(metavar="K=V", help="tokens=N, cost=DOLLARS or time=10m. May be repeated.")
    ] = None,
    thread: Annotated[
        str | None, Option(metavar="ID", help="Send the request as a conversation's next message.")
    ] = None,
    continues: Annotated[
        str | None, Option("--continue", metavar="ID", help="Send it as the next message after a run.")
    ] = None,
    history: History = None,
    no_lessons: Annotated[bool, Option("--no-lessons", help="Keep past failures out of the prompts.")] = False,
    no_learn: Annotated[bool, Option("--no-learn", help="Let later runs learn nothing from this one.")] = False,
    detach: Annotated[bool, Option("--detach", help="Leave the run to `hardwon worker`, and print its id.")] = False,
    as_json: Json = False,
) -> None:
    """Run a chain, starting the local stack if needed."""
    from hardwon.core.files import read_files

    given = {
        "files": read_files(files or ()),
        "chain": chain,
        "model": model,
        "protocol": protocol,
        "max_turns": max_turns,
        "scope": scope,
        "inputs": pairs("--input", inputs),
        "metadata": pairs("--meta", meta),
        "budget": pairs("--budget", budget),
        "thread": thread,
        "continues": continues,
        "history": read_history(history),
        "lessons": not no_lessons,
        "learn": not no_learn,
    }
    request, options = read_request(request), cast("RunOptions", given)
    if detach:
        _detach(request, id, options, as_json)
    else:
        _Terminal(as_json).finish(lambda foreground: foreground.run(request, id, **options))


def resume(
    id: Annotated[str | None, Argument(metavar="[ID]", help="By default, every paused run from this machine.")] = None,
    model: Model = None,
    as_json: Json = False,
) -> None:
    """Go on with a paused run, or retry a failed one."""
    from hardwon.cli.session import open_services, wait_for
    from hardwon.core import evals
    from hardwon.runner.foreground import Foreground

    reserve_stdout()
    if id and evals.is_id(id):
        raise UsageError(f"{id} needs its data, so run the same `hardwon {evals.kind_of(id)}` command again to go on.")
    if id:
        _Terminal(as_json).finish(lambda foreground: foreground.resume(id, model))

    paused, results = wait_for(Foreground(open_services()).paused()), []
    if not paused:
        note("No run of this project is paused. To retry a failed run, give its id.")
        note("A paused eval, which `hardwon evals` shows, goes on with its own `hardwon eval` command.")
    for execution in paused:
        terminal = _Terminal(as_json)
        try:
            results.append(terminal.serve(terminal.foreground.resume(execution, model)))
        except HardwonError as error:
            if len(paused) == 1:
                raise
            note(str(error))
        else:
            if not as_json:
                terminal.print(results[-1])
    if as_json:
        say_json([result.to_dict() for result in results])
    sys.exit(sum(result.status == "completed" for result in results) < len(paused))


def cancel(id: Id, as_json: Json = False) -> None:
    """Stop a run, an eval or a batch."""
    from hardwon.cli.session import open_services, wait_for
    from hardwon.core import evals
    from hardwon.runner.foreground import Foreground

    if evals.is_id(id):
        _cancel_eval(id, as_json)
        return
    reserve_stdout()
    result = wait_for(Foreground(open_services()).cancel(id))
    if result is None:
        note(f"{id} will be cancelled as soon as a worker takes it up. Is `hardwon worker` running?")
    if as_json:
        say_json(result.to_dict() if result else {"id": id, "status": "running"})
    if result and result.status != "cancelled":
        raise HardwonError(f"{result.id} had already {result.status}, so there was nothing to cancel.")
    if result and not as_json:
        say(f"{result.id} cancelled")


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
    changes = {"prompt": prompt, "system": system, "model": model, "chain": chain, "result": result}
    options = cast("ForkOptions", {**changes, "turn": turn, "call": call, "repeat": yes})
    _Terminal(as_json).finish(lambda foreground: foreground.fork(id, step, **options))


def worker(
    model: Model = None,
    log_format: Annotated[str | None, Option(metavar="text|json", help="How log lines are written.")] = None,
    health_port: Annotated[
        int | None,
        Option(metavar="N", min=1, max=65535, envvar="HARDWON_HEALTH_PORT", help="Serve /healthz and /readyz."),
    ] = None,
    health_host: Annotated[str, Option(metavar="ADDRESS", help="Where those two listen.")] = "127.0.0.1",
) -> None:
    """Serve the project's task queue and its schedules."""
    import asyncio

    import uvloop

    from hardwon.cli.session import open_worker_services, shared_loop, wait_for
    from hardwon.worker.health import Health
    from hardwon.worker.main import run_worker

    stop, health = asyncio.Event(), Health()
    services = open_worker_services(model, log_format)

    async def work() -> None:
        probes = []
        if health_port:
            from hardwon.ui import server

            listener = server.listen(health_host, health_port, "--health-")
            probes.append(asyncio.create_task(server.serve(health.app(), listener)))
        await run_worker(services, stop, health)

    with shared_loop(uvloop.new_event_loop) as loop:
        wait_for(work(), first_signal=stop.set, loop=loop)


def _detach(request: str, id: str | None, options: RunOptions, as_json: bool) -> None:
    from hardwon.cli.session import open_services, with_client
    from hardwon.client.inputs import build_input, check_id
    from hardwon.temporal.launch import new_execution_id

    services = open_services()
    check_id(id)
    given = build_input(request, options)

    handle = with_client(services, lambda client: client.submit(given, new_execution_id(), id, client.project))
    note(f"`hardwon worker` runs it, and `hardwon resume {handle.id}` waits for its answer.")
    return say_json({"id": handle.id, "workflow_id": handle.workflow_id}) if as_json else say(handle.id)


def _cancel_eval(id: str, as_json: bool) -> None:
    from hardwon.cli.session import open_services, with_client
    from hardwon.evals import cancellation

    with_client(open_services(), lambda client: cancellation.cancel(client, id))
    return say_json({"id": id, "status": "cancelled"}) if as_json else say(f"{id} cancelled")


class _Terminal:
    """Serves one run in this process and prints its progress. Each run needs a new one, as it gets a new event loop."""

    def __init__(self, as_json: bool) -> None:
        from hardwon.cli.progress import Progress
        from hardwon.cli.session import open_services
        from hardwon.cli.wait_prompt import prompt_for_waits
        from hardwon.runner.foreground import Foreground

        reserve_stdout()
        self._as_json = as_json
        self._progress = progress = Progress(stream=not as_json)
        self.foreground = Foreground(
            open_services(),
            listener=progress.report,
            attend=lambda handle: prompt_for_waits(handle, progress.asked),
        )

    def finish(self, work: Callable[[Foreground], Coroutine[Any, Any, Result]]) -> NoReturn:
        """Serve the run, print its result, and exit with status 1 unless it completed."""
        result = self.serve(work(self.foreground))
        self.print(result)
        sys.exit(result.status != "completed")

    def serve(self, work: Coroutine[Any, Any, Result]) -> Result:
        from hardwon.cli.session import wait_for

        def interrupt_message() -> str | None:
            return self.foreground.serving and f"Paused. Go on with: hardwon resume {self.foreground.serving}"

        return wait_for(work, interrupt_message=interrupt_message)

    def print(self, result: Result) -> None:
        if self._as_json:
            say_json(result.to_dict())
        elif result.answer is not None and not self._progress.has_printed(result.answer):
            say(result.answer)
        if result.error:
            note(f"{result.error.type}: {result.error.message}")
            if result.duration_ms:
                note(f"See it with `hardwon show {result.id}`, or retry it with `hardwon resume {result.id}`.")
        elif result.status == "cancelled":
            note(f"{result.id} was cancelled.")
