"""Running the validators of a user's Pydantic model, which may hang on what a model wrote.

They cannot move to a helper process, since they may use the worker's connections and memory. So they first have a dry
run in a fork that can open no file or socket. Only if that stays within the limits do they run in the worker.
"""

from __future__ import annotations

import os
import resource
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait

import psutil

from hardwon import limits
from hardwon.isolation import pool
from hardwon.isolation.helper_process import OutOfTime, limited
from hardwon.util.threads import start_thread

_FORKS = threading.Semaphore(4)
_OUT_OF_TIME, _OUT_OF_MEMORY = 71, 72
_OVER_LIMIT = {
    _OUT_OF_TIME: pool.OUT_OF_TIME,
    -signal.SIGPROF: pool.OUT_OF_TIME,
    _OUT_OF_MEMORY: pool.OUT_OF_MEMORY,
}


def run(validate: Callable[[], object]) -> None:
    """Raise what `validate` raises, or OverLimit."""
    with pool.owners_turn(), _FORKS:
        status = _dry_run(validate)
    if reason := _OVER_LIMIT.get(status):
        raise pool.OverLimit(reason)
    if not wait([running := start_thread(validate)], limits.VALIDATOR_SECONDS).done:
        raise pool.OverLimit(f"its validators take over the limit of {limits.VALIDATOR_SECONDS} s")
    if error := running.result()[1]:
        raise error


def _dry_run(validate: Callable[[], object]) -> int:
    """Return the fork's exit status."""
    parent, memory = os.getpid(), psutil.Process().memory_info().vms
    if (pid := os.fork()) == 0:
        status = 0
        try:
            _cut_off()
            with limited(limits.CPU_SECONDS, parent, memory):
                validate()
        except OutOfTime:
            status = _OUT_OF_TIME
        except MemoryError:
            status = _OUT_OF_MEMORY
        finally:
            os._exit(status)
    fork, pause = psutil.Process(pid), 0.002
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        # One that waits is not computing, and may be waiting for a thread that the fork does not have.
        if pause > 0.05 and fork.status() == psutil.STATUS_SLEEPING:
            fork.kill()
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return os.waitstatus_to_exitcode(ended[1])


def _cut_off() -> None:
    """Leave this process no way to use the worker's files and sockets, or to outlive it for long."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(limits.CPU_SECONDS * 60)
    os.closerange(0, os.sysconf("SC_OPEN_MAX"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
