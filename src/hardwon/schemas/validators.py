"""Runs the validators of a user's Pydantic model, which may hang on a model's answer.

The validators cannot run in a helper process, because they may use the worker's connections and memory. So they first
get a dry run in a fork that can open no file or socket. They run in the worker only if that stays within the limits.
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
    """Call `validate` within the limits. Raise whatever it raises, or OverLimit."""
    with pool.owner_lock(), _FORKS:
        status = _dry_run(validate)
    if reason := _OVER_LIMIT.get(status):
        raise pool.OverLimit(reason)
    running = start_thread(validate)
    if not wait([running], limits.VALIDATOR_SECONDS).done:
        raise pool.OverLimit(f"its validators take over the limit of {limits.VALIDATOR_SECONDS} s")
    if error := running.result()[1]:
        raise error


def _dry_run(validate: Callable[[], object]) -> int:
    """Call `validate` in a forked process, and return that process's exit status."""
    parent, memory = os.getpid(), psutil.Process().memory_info().vms
    if (pid := os.fork()) == 0:
        status = 0
        try:
            _isolate_fork()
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
        # A sleeping fork is using no CPU, and may be waiting forever for a thread that exists only in the parent.
        if pause > 0.05 and fork.status() == psutil.STATUS_SLEEPING:
            fork.kill()
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return os.waitstatus_to_exitcode(ended[1])


def _isolate_fork() -> None:
    """Close the fork's files and sockets, forbid new ones, and set an alarm so that it cannot run for long."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(limits.CPU_SECONDS * 60)
    os.closerange(0, os.sysconf("SC_OPEN_MAX"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
