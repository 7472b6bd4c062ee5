"""The live coroutines that a worker keeps, and the threads in which their code runs."""

from __future__ import annotations

import asyncio
import ctypes
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

from hardwon import limits
from hardwon.errors import HardwonError
from hardwon.functions.execution import Execution
from hardwon.util.threads import start_thread

T = TypeVar("T")

_MOST_LIVE = 1000
_MOST_BYTES = 200_000_000
"""The limit on the total size of the live functions' requests and files."""
_IDLE_SECONDS = 600


class FunctionBlocked(HardwonError):
    """A chain's function kept control for too long without awaiting a call."""


class _Stopped(BaseException):
    """Raised in the thread of a function that must give control back."""


class LiveFunctions:
    """A bounded cache of coroutines that wait for results. One that is missing is replayed from the journal."""

    def __init__(self) -> None:
        self._idle: OrderedDict[str, tuple[Execution, asyncio.TimerHandle]] = OrderedDict()
        self._bytes = 0
        self._closing: set[asyncio.Task[None]] = set()

    def take(self, key: str) -> Execution | None:
        """Remove a coroutine from the cache and return it, so that only one activity advances it at a time."""
        if key not in self._idle:
            return None
        execution, timer = self._idle.pop(key)
        timer.cancel()
        self._bytes -= execution.size
        return execution

    def keep(self, key: str, execution: Execution) -> None:
        self._evict(key)
        self._idle[key] = execution, asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._evict, key)
        self._bytes += execution.size
        while len(self._idle) > _MOST_LIVE or self._bytes > _MOST_BYTES:
            self._evict(next(iter(self._idle)))

    def discard(self, execution: Execution) -> None:
        """Unwind a coroutine in the background."""

        async def close() -> None:
            with suppress(FunctionBlocked):
                await run_user_code(execution, execution.close)

        self._closing.add(task := asyncio.create_task(close()))
        task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        for key in list(self._idle):
            self._evict(key)
        if self._closing:
            await asyncio.wait(self._closing, timeout=1)

    def _evict(self, key: str) -> None:
        if execution := self.take(key):
            self.discard(execution)


async def run_user_code(execution: Execution, work: Callable[[], T]) -> T:
    """Run a function's own code in a thread. Raises FunctionBlocked if that code keeps control too long."""
    guard, running = threading.Lock(), list[int]()

    def in_thread() -> T:
        running.append(threading.get_ident())
        try:
            return work()
        finally:
            with guard:
                running.clear()

    done = asyncio.wrap_future(start_thread(in_thread))
    try:
        progress, since = execution.progress, time.monotonic()
        while not (await asyncio.wait([done], timeout=1))[0]:
            if progress != execution.progress:
                progress, since = execution.progress, time.monotonic()
            elif time.monotonic() - since > limits.FUNCTION_SECONDS:
                raise FunctionBlocked(
                    f"The chain {execution.function.name} ran for over {limits.FUNCTION_SECONDS} s without awaiting "
                    "a call of its run. Make slow or blocking work a tool, and resume the run."
                )
    finally:
        if not done.done():
            execution.stop()
            with guard:
                for thread in running:
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Stopped))
    value, error = done.result()
    if error:
        raise error
    return cast(T, value)
