"""Write-once objects as the lines of one file, which takes a quarter of the disk and CPU that a file for each does.

A line is `NAME TOKEN DATA TOKEN`, and an empty line comes before it. The token is random. It tells a writer whether its
own line was the first with that name, which is the one that counts. A line that does not end with its token was cut
short by a crash or a full disk. Its write never succeeded, so it is skipped.
"""
# ruff: noqa: PTH108, PTH116, PTH120

from __future__ import annotations

import errno
import fcntl
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

_LOCK_TRIES, _LOCK_PAUSE = 200, 0.005
_TOKENS = random.Random()
"""A tool may seed the shared generator."""


class _Place(NamedTuple):
    """Where an object's data is in the file."""

    offset: int
    size: int
    token: bytes


class AppendLog:
    """One file, with an index of its lines. Every method but `lacks` may wait for the disk."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._places: dict[str, _Place] = {}
        self._size = 0
        """How much of the file the index covers."""
        self._last: _Place | None = None
        self._has_durable_name = False

    def lacks(self, name: str) -> bool:
        """Return True if the file certainly has no object with this name."""
        size, places = self._size, self._places  # in this order, as another thread adds a place before its size
        try:
            return os.stat(self.path).st_size == size and name not in places
        except FileNotFoundError:
            return True

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError), self._opened(os.O_RDONLY) as file, self._lock:
            self._catch_up(file)
            if place := self._places.get(name):
                return os.pread(file, place.size, place.offset)
        return None

    def names(self) -> list[str]:
        with suppress(FileNotFoundError), self._opened(os.O_RDONLY) as file, self._lock:
            self._catch_up(file)
            return list(self._places)
        return []

    def append(self, name: str, data: bytes) -> bool:
        """Write an object durably, and return whether it is the first with its name."""
        if b"\n" in data:
            raise ValueError(f"{name} has a line break, so it cannot be a line of {self.path}")
        token = b"%012x" % _TOKENS.getrandbits(48)
        line = b"%s %s %s %s\n" % (name.encode(), token, data, token)
        with self._opened(os.O_RDWR | os.O_APPEND | os.O_CREAT) as file:
            with self._lock:
                with _locked(file):
                    if os.write(file, b"\n" + line) <= len(line):
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                    status = os.fstat(file)
                if not status.st_nlink:
                    raise FileNotFoundError(errno.ENOENT, "The file was removed during the write", self.path)
                if status.st_size == self._size + 1 + len(line):  # nobody else has written, so nothing need be read
                    self._index(b"\n")
                    self._index(line)
                else:
                    self._catch_up(file)
                first = self._places.get(name)
            os.fsync(file)
        if not self._has_durable_name:
            sync_folder(os.path.dirname(self.path))
            self._has_durable_name = True
        return first is not None and first.token == token

    def move_out(self, write: Callable[[str, bytes], object]) -> None:
        """Give every object to `write`, which stores it in the same folder, and then delete the file."""
        moved: set[str] = set()
        with suppress(FileNotFoundError), self._opened(os.O_RDWR) as file, self._lock:
            while True:
                self._catch_up(file)
                for name in self._places.keys() - moved:
                    write(name, os.pread(file, self._places[name].size, self._places[name].offset))
                    moved.add(name)
                sync_folder(os.path.dirname(self.path))
                with _locked(file):
                    self._catch_up(file)
                    if moved >= self._places.keys():
                        if os.fstat(file).st_nlink:
                            os.unlink(self.path)
                        return

    def _catch_up(self, file: int) -> None:
        """Index the lines that were added. Start again if this is another file, such as one from a backup."""
        last = self._last
        if last is None or os.pread(file, len(last.token), last.offset + last.size + 1) != last.token:
            self._size, self._places, self._last, self._has_durable_name = 0, {}, None, False
        if os.fstat(file).st_size > self._size:
            with open(file, "rb", closefd=False) as lines:
                lines.seek(self._size)
                for line in lines:
                    if line.endswith(b"\n"):  # otherwise it is being written
                        self._index(line)

    def _index(self, line: bytes) -> None:
        name, _, rest = line.partition(b" ")
        token, _, rest = rest.partition(b" ")
        if token and rest.endswith(ending := b" %s\n" % token):
            self._last = _Place(self._size + len(line) - len(rest), len(rest) - len(ending), token)
            self._places.setdefault(name.decode(errors="replace"), self._last)
        self._size += len(line)

    @contextmanager
    def _opened(self, flags: int) -> Iterator[int]:
        file = os.open(self.path, flags, 0o600)
        try:
            yield file
        finally:
            os.close(file)


def sync_folder(path: str | os.PathLike[str]) -> None:
    """Make the names of a folder's files durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _locked(file: int) -> Iterator[None]:
    """Lock a file, because appending is not atomic on a network's disk.

    A process that is frozen with the lock must not stop the run. So after a second this goes on without the lock.
    """
    for _ in range(_LOCK_TRIES):
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        time.sleep(_LOCK_PAUSE)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)
