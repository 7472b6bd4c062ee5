"""Runs functions in a pool of helper processes, where their CPU time and memory can be limited.

A thread cannot be limited that way. A regular expression or a template filter holds the GIL, and shares the worker's
memory.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from asyncio import CancelledError
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from multiprocessing.connection import Pipe
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from hardwon import limits
from hardwon.isolation.helper_process import Job, JobStatus
from hardwon.util.threads import in_thread

T = TypeVar("T")

OUT_OF_TIME = f"it takes over the limit of {limits.CPU_SECONDS} s of CPU time"
OUT_OF_MEMORY = f"it needs over the limit of {limits.MEMORY // 1024**3} GB of memory"

_HELPERS_PER_LANE = 2
_QUICK_SECONDS = 0.1
_POLL = 0.05
_HELD_BYTES = 64 * 1024 * 1024
_SMALLEST_HELD_BYTES = 4096
_PROGRAM = (
    "import sys; sys.path += sys.argv[3:]; from hardwon.isolation.helper_process import serve; "
    "serve(int(sys.argv[1]), int(sys.argv[2]))"
)


class Failed(Exception):
    """The function raised an exception, or its process died."""


class OverLimit(Failed):
    """The function was stopped at the limit on time or memory."""


@dataclass
class _Task:
    """One piece of a run's work. All the calls that it makes share one limit on CPU time."""

    owner_lock: threading.Lock = field(default_factory=threading.Lock)
    seconds_left: float = field(default_factory=lambda: limits.CPU_SECONDS)
    cancelled: bool = False


class _Helper:
    """One helper process, and the connection to it."""

    def __init__(self) -> None:
        self._connection, child_end = Pipe()
        with child_end:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    _PROGRAM,
                    str(child_end.fileno()),
                    str(os.getpid()),
                    *filter(None, sys.path),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[child_end.fileno()],
                start_new_session=True,  # Ctrl-C must reach only the worker, which may still finish its calls
            )
        self._held: OrderedDict[int, tuple[Any, int]] = OrderedDict()
        """The values that the process has a copy of, with their sizes, by id.

        Keeping a reference here stops Python from reusing the id for another value.
        """

    def run(self, job: Job, shared: Mapping[Any, Any] | None, task: _Task) -> tuple[JobStatus, Any, float]:
        """Run a job and return its status, value and CPU time.

        Raises EOFError or ConnectionError if the process died.
        """
        self._connection.send(job if shared is None else self._with_values(job, shared))
        while not self._connection.poll(_POLL):
            if task.cancelled:
                raise CancelledError
        result: tuple[JobStatus, Any, float] = self._connection.recv()
        if result[0] == "raised":
            self._held.clear()  # the process discards its values after an exception too
        return result

    def stop(self) -> int:
        """Kill the process and return its exit status."""
        self._process.kill()
        self._connection.close()
        return self._process.wait()

    def _with_values(self, job: Job, shared: Mapping[Any, Any]) -> Job:
        """Add to a job the shared values that the process lacks, and the ids of those that it should discard."""
        new = {id(value): pickle.dumps(value) for value in shared.values() if id(value) not in self._held}
        for value in shared.values():
            self._held.setdefault(id(value), (value, len(new.get(id(value), b""))))
            self._held.move_to_end(id(value))
        used = {name: id(value) for name, value in shared.items()}
        dropped = [key for key, data in new.items() if len(data) < _SMALLEST_HELD_BYTES]
        for key in dropped:
            del self._held[key]
        if len(dropped) < len(new):
            size = sum(size for _, size in self._held.values())
            while size > _HELD_BYTES and (oldest := next(iter(self._held))) not in used.values():
                size -= self._held.pop(oldest)[1]
                dropped.append(oldest)
        return job._replace(shared=used, new=new, dropped=dropped)


class _Pool:
    """Runs jobs in a quick lane and a slow lane, so that slow jobs do not delay quick ones.

    Every job first gets a brief try in the quick lane. A job that needs longer starts again in the slow lane.
    """

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._idle: list[_Helper] = []
        self._quick = threading.Semaphore(_HELPERS_PER_LANE)
        self._slow = threading.Semaphore(_HELPERS_PER_LANE)

    def run(self, job: Job, shared: Mapping[Any, Any] | None, task: _Task) -> tuple[JobStatus, Any, float]:
        with self._quick:
            result = self._try(job._replace(seconds=_QUICK_SECONDS), shared, task)
        if result[0] != "out of time":
            return result
        with self._slow:
            return self._try(job, shared, task)

    def _try(self, job: Job, shared: Mapping[Any, Any] | None, task: _Task) -> tuple[JobStatus, Any, float]:
        """Run a job on a helper. If the helper was killed from outside, run the job once more on a new helper."""
        if task.cancelled:
            raise CancelledError
        for get_helper in (self._take, _Helper):
            helper = get_helper()
            try:
                result = helper.run(job, shared, task)
            except (EOFError, ConnectionError):
                if (status := helper.stop()) == -signal.SIGPROF:
                    return "out of time", None, job.seconds
                continue
            except BaseException:
                helper.stop()
                raise
            if result[0] == "out of memory" or len(self._idle) >= 2 * _HELPERS_PER_LANE:
                helper.stop()
            else:
                self._idle.append(helper)
            return result
        raise Failed(f"its helper process ended with status {status}")

    def _take(self) -> _Helper:
        try:
            return self._idle.pop()
        except IndexError:
            return _Helper()


_POOL = _Pool()
_TASK: ContextVar[_Task] = ContextVar("hardwon_task")
_OWNER_LOCKS: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()


def call(function: str, *arguments: Any, shared: Mapping[Hashable, Any] | None = None) -> Any:
    """Call `module:name` in a helper process, and block until it returns. Raises Failed.

    The function must have no side effects, because it may be started twice. It gets `shared` as its last
    argument. A helper keeps the large values of `shared` for later calls and recognises them by identity, so they must
    never be changed.
    """
    task = _TASK.get(None) or _Task()
    if task.seconds_left <= 0:
        raise OverLimit(OUT_OF_TIME)
    with task.owner_lock:
        outcome, value, spent = _POOL.run(Job(function, arguments, task.seconds_left, None, {}, []), shared, task)
    task.seconds_left -= spent
    if outcome == "returned":
        return value
    if outcome == "raised":
        raise Failed(value)
    raise OverLimit(OUT_OF_TIME if outcome == "out of time" else OUT_OF_MEMORY)


@contextmanager
def owners_turn() -> Iterator[None]:
    """Hold the lock that limits a run to one process at a time. This is for work that starts its own process."""
    task = _TASK.get(None) or _Task()
    with task.owner_lock:
        if task.cancelled:
            raise CancelledError
        yield


async def run_in_thread(work: Callable[[], T], owner: str | None = None) -> T:
    """Run `work`, which may use `call`, in a thread.

    Cancelling this coroutine stops the helper that it is using. `owner` is a run's id. Work with the same owner uses
    one helper at a time, so that a fan-out cannot take them all.
    """
    task = _Task(_OWNER_LOCKS.setdefault(owner, threading.Lock())) if owner else _Task()

    def run() -> T:
        _TASK.set(task)
        return work()

    try:
        value, error = await in_thread(run)
    finally:
        task.cancelled = True
    if error is not None:
        raise error
    return value  # type: ignore[return-value]
