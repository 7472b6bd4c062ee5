"""Private files, locks and log excerpts."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def write_private(path: Path, text: str) -> None:
    """Replace a file, atomically and durably, with one that only its owner can read."""
    draft = path.with_name(path.name + ".new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def remove_tree(folder: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


@contextmanager
def locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold a file lock against other threads and processes. `on_wait` is called if the wait exceeds a second.

    The system frees the lock when its holder dies.
    """
    from filelock import FileLock, Timeout  # imported late, because it pulls in asyncio

    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def read_end(log: Path) -> str:
    """Return the last 64 kB of a log, or an empty string if the log cannot be read."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - 64_000))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def quote_log(log: Path) -> str:
    """Return a log's path and last lines for an error message, without Java stack frames, which hide the cause."""
    lines = [line for line in read_end(log).splitlines() if line.strip() and not line.startswith("\t")]
    if not lines:
        return f"Its log, {log}, is empty."
    return f"Its log, {log}, ends with:\n" + "\n".join(f"  {line[:400]}" for line in lines[-12:])
