"""The program that a helper process runs: it takes one job at a time, under limits on CPU time and memory."""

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

Outcome = Literal["returned", "raised", "out of time", "out of memory"]

_TICK = 0.05
_GRACE = 1.0


class Job(NamedTuple):
    function: str
    """As `module:name`, so that the sender need not import it."""
    arguments: tuple[Any, ...]
    seconds: float
    shared: dict[Hashable, int] | None
    """The ids of the values that make up the function's last argument."""
    new: dict[int, bytes]
    """Those of them that the helper does not hold yet, pickled."""
    dropped: list[int]
    """The values that it lets go after this job."""


class OutOfTime(BaseException):
    """This is no Exception, so that the interrupted code does not handle it."""


@contextmanager
def limited(seconds: float, parent: int, memory_in_use: int) -> Iterator[None]:
    """Raise OutOfTime or MemoryError past the limits, and exit if the parent dies. This needs the main thread."""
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
    connection, process = Connection(descriptor), psutil.Process()
    held: dict[int, Any] = {}
    # A fork of the parent may hold its end of the connection open, so the end of input is not the only sign.
    while os.getppid() == parent:
        try:
            if connection.poll(1):
                connection.send(_run(connection.recv(), held, process, parent))
        except (EOFError, ConnectionError):
            sys.exit()


def _run(job: Job, held: dict[int, Any], process: psutil.Process, parent: int) -> tuple[Outcome, Any, float]:
    function, arguments = pkgutil.resolve_name(job.function), job.arguments
    held.update((key, pickle.loads(data)) for key, data in job.new.items())
    if job.shared is not None:
        arguments = (*arguments, {name: held[key] for name, key in job.shared.items()})
    for key in job.dropped:
        del held[key]
    began = time.process_time()
    result: tuple[Outcome, Any]
    try:
        with limited(job.seconds, parent, process.memory_info().vms):
            result = "returned", function(*arguments)
    except OutOfTime:
        result = "out of time", None
    except MemoryError:
        result = "out of memory", None
    except Exception as error:
        result = "raised", str(error)[: limits.REASON] or type(error).__name__
        held.clear()  # the function may have left them changed
    return result[0], result[1], time.process_time() - began
