"""Keeping lock files from forked children, such as those of a tool's process pool."""

from __future__ import annotations

import os
import threading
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
    # Each descriptor is replaced and not closed, because its file object may still close that number.
    with Path(os.devnull).open("wb") as nothing:
        for file in _files:
            if not file.closed:
                os.dup2(nothing.fileno(), file.fileno(), inheritable=False)
    _opening.release()


os.register_at_fork(before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_drop_in_child)
