"""Write-once objects as the lines of one file, which takes a quarter of the disk and CPU that a file for each does.

A line is `NAME TOKEN DATA`. The token is random. It tells a writer whether its own line was the first with that name,
which is the one that counts. Each write begins with ASCII's "cancel" and a line break. So a line that a crash or a
full disk cut short ends with that character, and is skipped. Any other line is returned as it is, to be verified.
"""
# ruff: noqa: PTH108, PTH116, PTH120

from __future__ import annotations

import errno
import fcntl
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

_CANCEL = b"\x18\n"
_HEAD = re.compile(rb"(\w[\w.-]*) ([^ ]+ )")
_LOCK_TRIES, _LOCK_PAUSE = 200, 0.005
_TOKENS = random.Random()
"""Makes the lines' tokens. The shared generator is not used, because a tool may seed it."""


class _Place(NamedTuple):
    """Where an object's data is in the file. The token, with its space, comes just before it."""

    offset: int
    size: int
    token: bytes


class AppendLog:
    """One file, with an index of its lines. Every method but `lacks` may wait for the disk."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._places: dict[str, _Place] = {}
        self._last: _Place | None = None
        self._size = 0
        """How much of the file the index covers."""
        self._version: tuple[int, ...] = ()
        """The state of the file when it was last indexed."""
        self._has_durable_name = False
        self._is_lock_stuck = False

    def lacks(self, name: str) -> bool:
        """Return True if the file certainly has no object with this name."""
        try:
            return _version(os.stat(self.path)) == self._version and name not in self._places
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
        if any(character in data for character in _CANCEL):
            raise ValueError(f"{name} has a control character, so it cannot be a line of {self.path}")
        token = b"%012x " % _TOKENS.getrandbits(48)
        with self._opened(os.O_RDWR | os.O_APPEND | os.O_CREAT) as file:
            with self._lock:
                self._catch_up(file)
                if name not in self._places:
                    self._write(file, b"%s %s%s\n" % (name.encode(), token, data))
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
                with self._locked(file):
                    self._catch_up(file)
                    if not (left := self._places.keys() - moved):
                        if os.fstat(file).st_nlink:
                            os.unlink(self.path)
                        return
                for name in left:
                    write(name, os.pread(file, self._places[name].size, self._places[name].offset))
                moved |= left
                sync_folder(os.path.dirname(self.path))

    def _write(self, file: int, line: bytes) -> None:
        with self._locked(file):
            written, status = os.write(file, _CANCEL + line), os.fstat(file)
        if written < len(_CANCEL) + len(line):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if not status.st_nlink:
            raise FileNotFoundError(errno.ENOENT, "The file was removed during the write", self.path)
        if status.st_size == self._size + written:  # nobody else has written, so nothing need be read
            self._index(_CANCEL)
            self._index(line)
            self._version = _version(status)
        else:
            self._catch_up(file)

    def _catch_up(self, file: int) -> None:
        """Index the lines that were added. Start again if this is another file, such as one from a backup."""
        if (version := _version(status := os.fstat(file))) == self._version:
            return
        last, self._version = self._last, ()
        is_cut = status.st_size < self._size
        if last is None or is_cut or os.pread(file, len(last.token), last.offset - len(last.token)) != last.token:
            self._size, self._places, self._last, self._has_durable_name = 0, {}, None, False
        if status.st_size > self._size:
            with open(file, "rb", closefd=False) as lines:
                lines.seek(self._size)
                for line in lines:
                    if not line.endswith(b"\n"):  # it is being written
                        break
                    self._index(line)
        self._version = version

    def _index(self, line: bytes) -> None:
        if not line.endswith(_CANCEL) and (head := _HEAD.match(line)):
            self._last = _Place(self._size + head.end(), len(line) - head.end() - 1, head[2])
            self._places.setdefault(head[1].decode(), self._last)
        self._size += len(line)

    @contextmanager
    def _opened(self, flags: int) -> Iterator[int]:
        file = os.open(self.path, flags, 0o600)
        try:
            yield file
        finally:
            os.close(file)

    @contextmanager
    def _locked(self, file: int) -> Iterator[None]:
        """Lock the file, because appending is not atomic on a network's disk.

        A process that is frozen with the lock must not stop the run. So it is waited for once, for a second.
        """
        tries, self._is_lock_stuck = 1 if self._is_lock_stuck else _LOCK_TRIES, True
        for _ in range(tries):
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._is_lock_stuck = False
                break
            time.sleep(_LOCK_PAUSE)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def sync_folder(path: str | os.PathLike[str]) -> None:
    """Make the names of a folder's files durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_ctime_ns
