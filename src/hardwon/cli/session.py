"""What every command does first and last."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError

from hardwon.cli.output import ScrubbingFormatter, note
from hardwon.core.errors import HardwonError
from hardwon.settings.loading import load_settings
from hardwon.worker.services import Services

T = TypeVar("T")

_LAST_WORDS = 1.5
"""Seconds that interrupted work gets to tidy up. A blocked tool or a download would never end."""


def open_services(model: str | None = None, *, log_layout: str = "%(message)s") -> Services:
    settings = load_settings(model=model)
    handler = logging.StreamHandler()
    handler.setFormatter(ScrubbingFormatter(settings.scrubber(), log_layout))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    # Retries and outages are reported in our own words, not as these libraries' stack traces.
    for library in ("neo4j", "temporalio.activity"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    Runtime.set_default(
        Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="off"))), error_if_already_set=False
    )
    return Services(settings, note)


def wait_for(
    work: Coroutine[Any, Any, T],
    *,
    farewell: Callable[[], str | None] = lambda: None,
    first_signal: Callable[[], None] | None = None,
) -> T:
    """Run a command's work. Ctrl-C and SIGTERM end it with status 130, or first call `first_signal`."""

    async def main() -> T:
        task, interrupted = asyncio.create_task(work), asyncio.Event()
        handlers = [interrupted.set, *filter(None, [first_signal])]
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, lambda: handlers.pop()() if handlers else _exit())
        await asyncio.wait([task, asyncio.create_task(interrupted.wait())], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            note(farewell() or "Interrupted.")
            task.cancel()
            await asyncio.wait([task], timeout=_LAST_WORDS)
            _exit()
        return task.result()

    try:
        # Not asyncio.run, which would wait at the end for any tool that ignores its cancellation.
        return asyncio.new_event_loop().run_until_complete(main())
    except RPCError as error:
        raise HardwonError(
            f"Temporal failed a request: {error.message}. Check `hardwon status`, then try again."
        ) from None


def _exit() -> NoReturn:
    sys.stdout.flush()
    os._exit(130)
