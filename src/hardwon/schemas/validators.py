"""Runs the validators of a user's Pydantic model or tool, which may hang on what a model wrote.

Validators cannot move to a helper process, because they may use the worker's connections and memory. So they first have
a dry run in a fork that can read files, but can neither write to a file nor use a socket. They run in the worker only
if the dry run stays within the limits.
"""

from __future__ import annotations

import builtins
import importlib
import io
import mmap
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import psutil

from hardwon import limits
from hardwon.isolation import pool
from hardwon.isolation.helper_process import OutOfTime, limited
from hardwon.util.threads import start_thread

T = TypeVar("T")

_MOST_IMPORTS = 50
_READABLE_FILES = 16
_FORKS = threading.Semaphore(4)
_OUT_OF_TIME, _OUT_OF_MEMORY, _NEEDS_IMPORT = 71, 72, 73
_OVER_LIMIT = {
    _OUT_OF_TIME: pool.OUT_OF_TIME,
    -signal.SIGPROF: pool.OUT_OF_TIME,
    _OUT_OF_MEMORY: pool.OUT_OF_MEMORY,
}


def has_own_validator(node: Any, *, or_init: bool = False) -> bool:
    """Return whether a Pydantic core schema calls a user's validator or, with `or_init`, a user's initializer."""
    if isinstance(node, list | tuple):
        return any(has_own_validator(part, or_init=or_init) for part in node)
    if not isinstance(node, dict):
        return False
    if or_init and (node.get("post_init") or node.get("custom_init")):
        return True
    if str(node.get("type")).startswith("function-") and isinstance(node.get("function"), dict):
        function = getattr(wrapped := node["function"]["function"], "func", wrapped)
        if not str(getattr(function, "__module__", None)).startswith("pydantic"):
            return True
    return has_own_validator(list(node.values()), or_init=or_init)


def run(validate: Callable[[], T]) -> T:
    """Return what `validate` returns. Raises what it raises, or OverLimit.

    When the dry run needs a module that is not loaded, the worker imports the module and the dry run starts again. So a
    slow import does not count against the limit on CPU time, and is done only once.
    """
    imported: set[str] = set()
    while len(imported) < _MOST_IMPORTS:
        with mmap.mmap(-1, 1000) as module_name, pool.owners_turn(), _FORKS:
            status = _dry_run(validate, imported, module_name)
            module = module_name[:].rstrip(b"\0").decode()
        if status != _NEEDS_IMPORT:
            break
        imported.add(module)
        with suppress(ImportError):  # the validator meets the same error, and may handle it
            _in_time(partial(importlib.import_module, module))
    if reason := _OVER_LIMIT.get(status):
        raise pool.OverLimit(reason)
    return _in_time(validate)


def _in_time(work: Callable[[], T]) -> T:
    """Run work in a thread, and raise OverLimit if it takes too long by the clock."""
    if not wait([running := start_thread(work)], limits.VALIDATOR_SECONDS).done:
        raise pool.OverLimit(f"its validators take over the limit of {limits.VALIDATOR_SECONDS} s")
    value, error = running.result()
    if error:
        raise error
    return cast(T, value)


def _dry_run(validate: Callable[[], object], imported: Collection[str], module_name: mmap.mmap) -> int:
    """Call `validate` in a fork, and return the exit status. With _NEEDS_IMPORT, `module_name` names the module."""

    def find_spec(name: str, *_: object) -> None:
        if name not in imported:
            module_name.write(name.encode())
            os._exit(_NEEDS_IMPORT)
        raise ModuleNotFoundError(name, name=name)

    parent, memory = os.getpid(), psutil.Process().memory_info().vms
    if (pid := os.fork()) == 0:
        status = 0
        try:
            _cut_off()
            sys.meta_path.insert(0, cast(Any, SimpleNamespace(find_spec=find_spec)))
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
        # A fork that sleeps is not computing, and may be waiting for a thread that the fork does not have.
        if pause > 0.05 and fork.status() == psutil.STATUS_SLEEPING:
            fork.kill()
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return os.waitstatus_to_exitcode(ended[1])


def _cut_off() -> None:
    """Close the fork's files and sockets, let it open files only for reading, and limit how long it can live."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(limits.CPU_SECONDS * 60)
    os.closerange(0, os.sysconf("SC_OPEN_MAX"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, _READABLE_FILES))
    builtins.open = io.open = partial(_open_for_reading, io.open)
    sys.stdout = sys.stderr = io.StringIO()  # a `print` must not end the dry run
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))


def _open_for_reading(real_open: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    """Replace `open` in the fork. The limit on open files is lifted only while a regular file is opened for reading."""
    if set(mode) <= set("rbt") and isinstance(file, str | os.PathLike) and Path(file).is_file():
        resource.setrlimit(resource.RLIMIT_NOFILE, (_READABLE_FILES, _READABLE_FILES))
    try:
        return real_open(file, mode, *args, **kwargs)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, _READABLE_FILES))
