"""The main program of a helper process. It runs one job at a time, with limits on CPU time and memory."""

from __future__ import annotations

import os
import pickle
import pkgutil
import resource
import signal
import sys
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, Literal, NamedTuple

import psutil

from hardwon import limits

JobStatus = Literal["returned", "raised", "out of time", "out of memory"]

_TICK = 0.05
_GRACE = 1.0


class Job(NamedTuple):
    """A function call that is sent to a helper process."""

    function: str
    """The function as `module:name`, so that the sender need not import it."""
    arguments: tuple[Any, ...]
    seconds: float
    shared: dict[Hashable, int] | None
    """The function's last argument, a mapping, with the id of each value in place of the value."""
    new: dict[int, bytes]
    """The shared values that the helper does not have yet, pickled and keyed by id."""
    dropped: list[int]
    """The ids of the values that the helper discards after this job."""


class OutOfTime(BaseException):
    """A job used up its CPU time. This is not an Exception, so that the interrupted code does not catch it."""


@contextmanager
def limited(seconds: float, parent: int, memory_in_use: int) -> Iterator[None]:
    """Raise OutOfTime or MemoryError past the limits, and exit if the parent dies. Use this in the main thread only."""
    deadline = time.process_time() + seconds

    def tick(*_: object) -> None:
        if os.getppid() != parent:
            os._exit(1)
        if time.process_time() > deadline:
            raise OutOfTime

    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    wanted = memory_in_use + limits.MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (wanted if soft == resource.RLIM_INFINITY else min(wanted, soft), hard))
    signal.signal(signal.SIGVTALRM, tick)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_VIRTUAL, _TICK, _TICK)
    signal.setitimer(signal.ITIMER_PROF, seconds + _GRACE)  # ends the process if C code never lets `tick` run
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))


def serve(descriptor: int, parent: int) -> None:
    """Run the jobs that arrive on a connection until the parent process ends."""
    connection, process = Connection(descriptor), psutil.Process()
    held: dict[int, Any] = {}
    # The parent's id is checked because a fork of the parent may keep the connection open after the parent dies.
    while os.getppid() == parent:
        try:
            if connection.poll(1):
                connection.send(_run(connection.recv(), held, process, parent))
        except (EOFError, ConnectionError):
            sys.exit()


def _run(job: Job, held: dict[int, Any], process: psutil.Process, parent: int) -> tuple[JobStatus, Any, float]:
    function, arguments = pkgutil.resolve_name(job.function), job.arguments
    held.update((key, pickle.loads(data)) for key, data in job.new.items())
    if job.shared is not None:
        arguments = (*arguments, {name: held[key] for name, key in job.shared.items()})
    for key in job.dropped:
        del held[key]
    began = time.process_time()
    result: tuple[JobStatus, Any]
    try:
        with limited(job.seconds, parent, process.memory_info().vms):
            result = "returned", function(*arguments)
    except OutOfTime:
        result = "out of time", None
    except MemoryError:
        result = "out of memory", None
    except Exception as error:
        result = "raised", str(error)[: limits.REASON] or type(error).__name__
        held.clear()  # the function may have changed the shared values
    return result[0], result[1], time.process_time() - began
