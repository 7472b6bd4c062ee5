"""File locks on foreground runs. The process that serves a run holds its lock, so a free lock means it is paused."""

from __future__ import annotations

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hardwon.core import ids, queues
from hardwon.settings.loading import Settings
from hardwon.util.forking import open_lock_file


class RunLocks:
    def __init__(self, settings: Settings) -> None:
        self._home = settings.home
        self._project = settings.project
        self._folder = settings.home / "runs" / settings.project

    def queue(self, execution: str) -> str:
        """Return the task queue on which a foreground run is served."""
        return queues.foreground(self._project, execution)

    @contextmanager
    def hold(self, execution: str) -> Iterator[bool]:
        """Try to take a run's lock, and yield whether that worked. The kernel frees the lock if this process dies."""
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(parents=True, exist_ok=True)
        with open_lock_file(self._folder / execution) as file:
            for _ in range(5):  # `is_paused` in another process may hold the lock for an instant
                if free := _lock(file.fileno(), fcntl.LOCK_EX):
                    break
                time.sleep(0.01)
            yield free

    def is_paused(self, execution: str) -> bool:
        """Return whether a run has a lock file that no process holds."""
        try:
            with (self._folder / execution).open() as file:
                return _lock(file.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def paused(self, is_wanted: Callable[[str], bool] = ids.is_execution_id) -> list[str]:
        """Return the paused runs, oldest first. With another test for ids, return the paused evals instead."""
        names = [path.name for path in self._folder.glob("*") if is_wanted(path.name)]
        return sorted(filter(self.is_paused, names), key=ids.started_ms)

    def forget(self, execution: str) -> None:
        """Delete a run's lock file, so that the run no longer counts as paused."""
        (self._folder / execution).unlink(missing_ok=True)


def _lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
