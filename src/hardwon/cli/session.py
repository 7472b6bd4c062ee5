"""Opens the project's services for a command, and runs the command's async work with signal handling."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn, TypeVar

from temporalio.service import RPCError

from hardwon.cli import child_processes, logs
from hardwon.cli.output import note
from hardwon.client.client import Client
from hardwon.errors import HardwonError, UsageError
from hardwon.settings.loading import load_settings
from hardwon.tools import event_loop
from hardwon.worker.services import Services

T = TypeVar("T")

_CLEANUP_TIMEOUT = 1.5
"""Seconds that interrupted work gets to clean up. The wait is limited because a blocked tool may never return."""
_COLLECT_AFTER = 5
"""Seconds until the garbage collection that `main` put off. A command with few imports would not reach it for long."""


def open_services(model: str | None = None) -> Services:
    """Load the project's settings and set up plain logging. Nothing is started or connected yet."""
    settings = load_settings(model=model)
    logs.set_up(settings.scrubber(), "plain")
    return Services(settings, note)


def open_worker_services(model: str | None, log_format: str | None) -> Services:
    """Load the project's settings, and set up a worker's text or JSON logging."""
    settings = load_settings(model=model)
    style = (log_format or settings.env.get("HARDWON_LOG_FORMAT", "text")).lower()
    if style not in ("text", "json"):
        raise UsageError(f"The log format cannot be {style!r}. Use text or json.")
    logs.set_up(settings.scrubber(), "json" if style == "json" else "text")
    return Services(settings, lambda line: logging.getLogger("hardwon").info("%s", line))


def wait_for(
    work: Coroutine[Any, Any, T],
    *,
    interrupt_message: Callable[[], str | None] = lambda: None,
    first_signal: Callable[[], None] | None = None,
    loop: asyncio.AbstractEventLoop | None = None,
) -> T:
    """Run a command's work, and return its result.

    Ctrl-C or SIGTERM prints `interrupt_message`, cancels the work and exits with status 130. If `first_signal` is
    given, the first signal only calls that function. `loop` comes from `shared_loop`.
    """

    async def main() -> T:
        task, stopped = asyncio.create_task(work), asyncio.Event()
        handlers = [stopped.set, *filter(None, [first_signal])]

        def on_signal() -> None:
            if not handlers:
                _exit()
            handlers.pop()()

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        asyncio.get_running_loop().call_later(_COLLECT_AFTER, gc.collect, 0)
        task.add_done_callback(lambda _: stopped.set())
        await stopped.wait()
        if not task.done():
            note(interrupt_message() or "Interrupted.")
            task.cancel()
            await asyncio.wait([task], timeout=_CLEANUP_TIMEOUT)
            _exit()
        return task.result()

    try:
        # asyncio.run is avoided, because at the end it would wait for any tool that ignores its cancellation.
        with nullcontext(loop) if loop else shared_loop() as running:
            return running.run_until_complete(main())
    except RPCError as error:
        raise HardwonError(
            f"Temporal failed a request: {error.message}. Check `hardwon status`, then try again."
        ) from None
    finally:
        if loop:  # the caller goes on, and Ctrl-C must interrupt it as usual
            loop.remove_signal_handler(signal.SIGINT)
            loop.remove_signal_handler(signal.SIGTERM)


@contextmanager
def shared_loop(
    make: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop,
) -> Iterator[asyncio.AbstractEventLoop]:
    """Yield an event loop for one or more calls of `wait_for`, whose tools then share one loop too."""
    with event_loop.separate():
        yield make()


def with_client(services: Services, work: Callable[[Client], Awaitable[T]]) -> T:
    """Start the local stack if it is needed, and run a command's work with a client."""

    async def connected() -> T:
        await services.start()
        async with Client(services, await services.connect_temporal()) as client:
            return await work(client)

    return wait_for(connected())


def _exit() -> NoReturn:
    child_processes.stop(timeout=0)
    sys.stdout.flush()
    os._exit(130)
