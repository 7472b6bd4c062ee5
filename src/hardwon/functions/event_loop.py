"""The event loop on which a chain's function runs. It has no clock and no I/O, so a replay takes the same course."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, NoReturn
from weakref import WeakSet

from hardwon.errors import HardwonError

ADVICE = (
    "A chain's function may await only the calls of its `run`, because a replay must take the same course. "
    "Make it a tool and call that with run.tool, or use run.sleep to let time pass."
)

_REFUSED = {
    "a timer, as asyncio.sleep, asyncio.timeout and asyncio.wait_for do": ["call_later", "call_at"],
    "a thread": ["run_in_executor"],
    "a process": ["subprocess_exec", "subprocess_shell", "add_signal_handler"],
    "the network": [
        name
        for name in vars(asyncio.AbstractEventLoop)
        if name.startswith(("sock_", "connect_", "create_unix_", "add_reader", "add_writer"))
        or name in ("getaddrinfo", "getnameinfo", "create_connection", "create_server", "create_datagram_endpoint")
    ],
}


class NotReplayable(HardwonError):
    """A chain's function awaited something other than a call of its run."""


class _Task(asyncio.Task[Any]):
    """A task that hashes by its number, so that the sets from `asyncio.wait` have the same order in every replay."""

    def __init__(self, coroutine: Any, number: int, **options: Any) -> None:
        self._number = number
        super().__init__(coroutine, **options)
        self._log_destroy_pending = False

    def __hash__(self) -> int:
        return self._number


class ReplayLoop:
    """The parts of an asyncio event loop that tasks, futures and locks need."""

    def __init__(self) -> None:
        self.now = 0.0
        self.violation: NotReplayable | None = None
        """The error for the function's first forbidden `await`. It fails the run even if the function catches it."""
        self.stopped = False
        self.closing = False
        self._ready: deque[asyncio.Handle] = deque()
        self._tasks: WeakSet[_Task] = WeakSet()
        self._numbers = count()

    def run_until_idle(self) -> None:
        """Run callbacks in the calling thread until every task waits."""
        asyncio._set_running_loop(self)  # type: ignore[arg-type]
        try:
            while self._ready and not self.stopped:
                if not (handle := self._ready.popleft()).cancelled():
                    with suppress(SystemExit, KeyboardInterrupt):  # the task that raised it holds it too
                        handle._run()
        finally:
            asyncio._set_running_loop(None)

    def close(self) -> None:
        """Unwind the unfinished tasks in the calling thread. Otherwise the garbage collector would, in any thread."""
        self.closing = True
        for task in list(self._tasks):
            task.cancel()
        self.run_until_idle()
        for task in list(self._tasks):
            with suppress(Exception):
                task.get_coro().close()

    def refuse(self, what: str) -> NotReplayable:
        """Note that the function awaited something other than a call of its run, and return the error to raise."""
        self.violation = self.violation or NotReplayable(f"awaited {what}{_user_line()}. {ADVICE}")
        return self.violation

    def call_soon(self, callback: Callable[..., object], *args: Any, context: Any = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)  # type: ignore[arg-type]
        self._ready.append(handle)
        return handle

    def call_soon_threadsafe(self, *args: Any, **kwargs: Any) -> None:
        self.refuse("a thread")

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)  # type: ignore[arg-type]

    def create_task(self, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        self._tasks.add(task := _Task(coroutine, next(self._numbers), loop=self, **options))
        return task

    def time(self) -> float:
        return self.now

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def get_debug(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Ignore an exception that no task retrieved. A failed call is in the journal, and each replay would log it."""

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        for what, names in _REFUSED.items():
            if name in names:

                def refuse(*args: Any, what: str = what, **kwargs: Any) -> NoReturn:
                    raise self.refuse(what)

                return refuse
        raise AttributeError(name)


def _user_line() -> str:
    """Return where the current task's own coroutine is, as " at invoice.py:12"."""
    with suppress(RuntimeError):
        task = asyncio.current_task()
        if frame := task and getattr(task.get_coro(), "cr_frame", None):
            return f" at {frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno}"
    return ""
