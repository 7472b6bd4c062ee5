"""run, resume, cancel and worker."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Coroutine, Mapping
from contextlib import redirect_stdout
from typing import Any, TypeVar, cast

from hardwon.cli import progress
from hardwon.cli.output import note, say, say_json
from hardwon.cli.session import open_services, open_worker_services, wait_for
from hardwon.client.client import Client
from hardwon.client.foreground import Foreground
from hardwon.client.inputs import RunOptions, build_input, check_id, new_execution_id
from hardwon.core.errors import HardwonError
from hardwon.core.result import Result
from hardwon.worker.main import run_worker

T = TypeVar("T")


def run(request: str, id: str | None, options: Mapping[str, Any], as_json: bool) -> None:
    foreground = Foreground(open_services(), listener=progress.report)
    result = _serve(foreground, foreground.run(request, id, **cast(RunOptions, options)))
    _print(result, as_json)
    sys.exit(result.status != "completed")


def detach(request: str, id: str | None, options: Mapping[str, Any], as_json: bool) -> None:
    services = open_services()
    check_id(id)
    given = build_input(request, cast(RunOptions, options))

    async def start() -> dict[str, str]:
        await services.start()
        async with Client(services, await services.connect_temporal()) as client:
            handle = await client.submit(given, new_execution_id(), id, client.project)
            return {"id": handle.id, "workflow_id": handle.workflow_id}

    started = wait_for(start())
    note(f"`hardwon worker` runs it, and `hardwon resume {started['id']}` waits for its answer.")
    say_json(started) if as_json else say(started["id"])


def resume(id: str | None, model: str | None, as_json: bool) -> None:
    foreground = Foreground(open_services(), listener=progress.report)
    if id:
        result = _serve(foreground, foreground.resume(id, model))
        _print(result, as_json)
        sys.exit(result.status != "completed")

    paused, results = wait_for(foreground.paused()), []
    if not paused:
        note("No run of this project is paused. To retry a failed run, give its id.")
    for execution in paused:
        try:
            results.append(_serve(foreground, foreground.resume(execution, model)))
        except HardwonError as error:
            if len(paused) == 1:
                raise
            note(str(error))
        else:
            if not as_json:
                _print(results[-1], as_json)
    if as_json:
        say_json([result.to_dict() for result in results])
    sys.exit(sum(result.status == "completed" for result in results) < len(paused))


def cancel(id: str, as_json: bool) -> None:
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


def _serve(foreground: Foreground, work: Coroutine[Any, Any, T]) -> T:
    def farewell() -> str | None:
        return foreground.serving and f"Paused. Go on with: hardwon resume {foreground.serving}"

    with redirect_stdout(sys.stderr):  # what tools print is not the result
        return wait_for(work, farewell=farewell)


def _print(result: Result, as_json: bool) -> None:
    if as_json:
        say_json(result.to_dict())
    elif result.answer is not None:
        say(result.answer)
    if result.error:
        note(f"{result.error.type}: {result.error.message}")
        if result.duration_ms:
            note(f"See it with `hardwon show {result.id}`, or retry it with `hardwon resume {result.id}`.")
    elif result.status == "cancelled":
        note(f"{result.id} was cancelled.")
