"""Keeps a forked child, such as one in a tool's process pool, from making its dead parent seem alive."""

from __future__ import annotations

import os
import sys
import threading
import time
from pathlib import Path
from typing import BinaryIO
from weakref import WeakSet

_files: WeakSet[BinaryIO] = WeakSet()
_files_lock = threading.Lock()


def open_lock_file(path: Path) -> BinaryIO:
    """Open or create a file for `flock`, such that forked children do not inherit it.

    A child that inherited the file would keep the lock after this process has died.
    """
    with _files_lock:
        _files.add(file := path.open("ab"))
    return file


def _release_files_in_child() -> None:
    _files_lock.release()
    if not (held := [file for file in _files if not file.closed]):
        return
    # Each descriptor is pointed at /dev/null rather than closed, because its file object may close it again.
    with Path(os.devnull).open("wb") as nothing:
        for file in held:
            os.dup2(nothing.fileno(), file.fileno(), inheritable=False)
    if util := sys.modules.get("multiprocessing.util"):
        # The callback runs only in children of `multiprocessing`, so a daemon that a tool forks is not affected.
        util.register_after_fork(_files, _watch_parent)


def _watch_parent(_: object) -> None:
    threading.Thread(target=_exit_when_orphaned, args=(os.getppid(),), daemon=True).start()


def _exit_when_orphaned(parent: int) -> None:
    """Exit once the parent has died.

    An orphan would keep its parent's connection open, and Temporal would go on sending tasks to it.
    """
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


os.register_at_fork(
    before=_files_lock.acquire, after_in_parent=_files_lock.release, after_in_child=_release_files_in_child
)
