"""`hardwon.run`, for scripts and notebooks."""

from __future__ import annotations

import asyncio
import contextvars
import sys
import threading
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar, Unpack

from hardwon.client.inputs import RunOptions
from hardwon.core.result import ChainFailed, Result
from hardwon.journal.waits import announcer
from hardwon.runner.foreground import Foreground
from hardwon.settings.loading import load_settings
from hardwon.tools import event_loop
from hardwon.tools.definition import AnyTool, LibraryTool, Lifespan, tool
from hardwon.tools.loading import Declared
from hardwon.worker.services import Services

T = TypeVar("T")


def run(
    request: str,
    *,
    id: str | None = None,
    tools: Iterable[AnyTool | LibraryTool | Callable[..., Any]] = (),
    lifespan: Lifespan | None = None,
    **options: Unpack[RunOptions],
) -> Result:
    """Run a chain in this process, starting the local stack if needed. Raises ChainFailed unless it completes.

    After a crash or an interrupt, the same call with the same `id` goes on where the run stopped.
    """
    services = Services(load_settings(), lambda line: print(line, file=sys.stderr))

    declared = [each if isinstance(each, Declared) else tool(each) for each in tools]
    foreground = Foreground(services, [*declared, *filter(None, [lifespan])], announcer(services.report))
    if (result := wait_in_thread(foreground.run(request, id, **options))).status != "completed":
        raise ChainFailed(result)
    return result


def wait_in_thread(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on an event loop in a new thread, and return its result. Ctrl-C cancels the coroutine."""
    started: Future[asyncio.Task[T]] = Future()

    async def main() -> None:
        with event_loop.separate():
            started.set_result(task := asyncio.create_task(work))
            await asyncio.wait([task])

    # The loop needs its own thread, because a notebook's thread already runs an event loop.
    context = contextvars.copy_context()
    thread = threading.Thread(target=lambda: context.run(asyncio.run, main()), name="hardwon-run", daemon=True)
    thread.start()
    task = started.result()
    try:
        while thread.is_alive():
            thread.join(0.2)
    except KeyboardInterrupt:
        with suppress(RuntimeError):
            task.get_loop().call_soon_threadsafe(task.cancel)
        thread.join(2)
        raise
    return task.result()
