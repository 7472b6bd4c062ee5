"""run, fork, resume, cancel and worker."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, NoReturn, cast

from hardwon.cli import approvals
from hardwon.cli.output import note, reserve_stdout, say, say_json
from hardwon.cli.progress import Progress
from hardwon.cli.session import open_services, open_worker_services, wait_for, with_client
from hardwon.client.inputs import ForkOptions, RunOptions, build_input, check_id
from hardwon.core import evals
from hardwon.core.result import Result
from hardwon.errors import HardwonError, UsageError
from hardwon.runner.foreground import Foreground
from hardwon.temporal.launch import new_execution_id
from hardwon.worker.main import run_worker


def run(request: str, id: str | None, options: Mapping[str, Any], as_json: bool) -> None:
    _Terminal(as_json).finish(lambda foreground: foreground.run(request, id, **cast(RunOptions, options)))


def fork(id: str, step: str, options: Mapping[str, Any], as_json: bool) -> None:
    _Terminal(as_json).finish(lambda foreground: foreground.fork(id, step, **cast(ForkOptions, options)))


def detach(request: str, id: str | None, options: Mapping[str, Any], as_json: bool) -> None:
    services = open_services()
    check_id(id)
    given = build_input(request, cast(RunOptions, options))

    handle = with_client(services, lambda client: client.submit(given, new_execution_id(), id, client.project))
    note(f"`hardwon worker` runs it, and `hardwon resume {handle.id}` waits for its answer.")
    say_json({"id": handle.id, "workflow_id": handle.workflow_id}) if as_json else say(handle.id)


def resume(id: str | None, model: str | None, as_json: bool) -> None:
    reserve_stdout()
    if id and evals.is_id(id):
        raise UsageError("An eval needs its data set, so run the same `hardwon eval` command again to go on.")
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


def cancel(id: str, as_json: bool) -> None:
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


def worker(model: str | None, log_format: str | None) -> None:
    stop = asyncio.Event()
    services = open_worker_services(model, log_format)
    wait_for(run_worker(services, stop), first_signal=stop.set)


class _Terminal:
    """Serves one run in this process, and shows it. Each run has an event loop of its own, so none is shared."""

    def __init__(self, as_json: bool) -> None:
        reserve_stdout()
        self._as_json = as_json
        self._progress = progress = Progress(stream=not as_json)
        self.foreground = Foreground(
            open_services(), listener=progress.report, attend=lambda handle: approvals.attend(handle, progress.asked)
        )

    def finish(self, work: Callable[[Foreground], Coroutine[Any, Any, Result]]) -> NoReturn:
        self.print(result := self.serve(work(self.foreground)))
        sys.exit(result.status != "completed")

    def serve(self, work: Coroutine[Any, Any, Result]) -> Result:
        def farewell() -> str | None:
            return self.foreground.serving and f"Paused. Go on with: hardwon resume {self.foreground.serving}"

        return wait_for(work, farewell=farewell)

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
