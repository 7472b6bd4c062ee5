"""Runs blocking work that may never return in a thread of its own."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_thread(work: Callable[[], T]) -> tuple[T | None, BaseException | None]:
    """Run `work` in a new thread. Return its value and None, or None and the exception that it raised."""
    return await asyncio.wrap_future(start_thread(work))


def start_thread(work: Callable[[], T]) -> Future[tuple[T | None, BaseException | None]]:
    """Start `work` in a new daemon thread. If it hangs, it neither fills a pool nor keeps the process from exiting."""
    done: Future[tuple[T | None, BaseException | None]] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result((work(), None))
        except BaseException as error:
            done.set_result((None, error))

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="hardwon", daemon=True).start()
    return done
