"""Keeping forked children, such as those of a tool's process pool, from standing in for a process that died."""

from __future__ import annotations

import os
import sys
import threading
import time
from pathlib import Path
from typing import BinaryIO
from weakref import WeakSet

_files: WeakSet[BinaryIO] = WeakSet()
_opening = threading.Lock()


def open_lock_file(path: Path) -> BinaryIO:
    """Open or create a file for `flock`. A child that inherited it would keep the lock after this process has died."""
    with _opening:
        _files.add(file := path.open("ab"))
    return file


def _drop_in_child() -> None:
    _opening.release()
    if not (held := [file for file in _files if not file.closed]):
        return
    # Each descriptor is replaced and not closed, because its file object may still close that number.
    with Path(os.devnull).open("wb") as nothing:
        for file in held:
            os.dup2(nothing.fileno(), file.fileno(), inheritable=False)
    if util := sys.modules.get("multiprocessing.util"):
        # This runs only in a child of `multiprocessing`, and so spares a daemon that a tool starts on purpose.
        util.register_after_fork(_files, _watch_parent)


def _watch_parent(_: object) -> None:
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()


def _exit_with(parent: int) -> None:
    """An orphan would keep its parent's connection open, and Temporal would go on handing tasks to it."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


os.register_at_fork(before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_drop_in_child)
