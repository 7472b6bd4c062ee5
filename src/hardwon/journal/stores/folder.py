"""A journal store in a folder.

An object is a file, except that the many small entries of a run's steps are lines of the run's `steps.log`. Such an
entry may also be a file: release 0.1 wrote it so, or it was moved out of the log to be replaced. A file counts
before a line.
"""
# pathlib takes longer to build a path than the system takes to look it up, so frequent calls use plain text.
# ruff: noqa: PTH105, PTH108, PTH116, PTH120, PTH123

from __future__ import annotations

import asyncio
import errno
import fcntl
import os
import random
import re
import shutil
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from cachetools import TTLCache

from hardwon.journal.stores.append_log import AppendLog, sync_folder
from hardwon.journal.stores.base import BEAT, SILENCE, Liveness, StoreUnavailable
from hardwon.util.forking import open_lock_file

T = TypeVar("T")

LOG = "steps.log"
_RUN = re.compile(r"[^/]+/runs/[^/]+")
_LOGGED = re.compile(rf"({_RUN.pattern})/(s\d[\w.-]*)(?<!\.begin)", re.ASCII)
"""The keys that go in a log. A step's beginning is left out, as other runs and commands often read it alone."""
_ABANDONED_AFTER = 3600
_NAMES = random.Random()
"""Names temporary files. The shared generator is not used, because a tool may seed it."""
# The store has threads of its own, because blocked tools could fill the event loop's default pool.
_THREADS = ThreadPoolExecutor(8, thread_name_prefix="hardwon-journal")


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self._root = root
        self._scratch = root / "_scratch"
        self._workers = root / "_workers"
        self._logs: TTLCache[str, AppendLog] = TTLCache(2048, ttl=600)
        """The logs that were used lately, by their folders' keys."""

    async def read(self, key: str) -> bytes | None:
        path, (log, name) = self._path(key), self._place(key)
        try:
            # Most reads are of absent entries, and finding that out costs far less than handing over to a thread.
            if (log is None or log.lacks(name)) and not _exists(path):
                return None
        except OSError as error:
            raise self._outage(error) from error
        return await self._run(lambda: _read(path, log, name))

    async def read_all(self, keys: Sequence[str]) -> list[bytes | None]:
        places = [(self._path(key), *self._place(key)) for key in keys]
        return await self._run(lambda: [_read(*place) for place in places])

    async def create(self, key: str, data: bytes) -> bool:
        path, (log, name) = self._path(key), self._place(key)

        def create() -> bool:
            if log is None:
                if created := self._create_file(path, data):
                    sync_folder(os.path.dirname(path))
                return created
            created = self._in_folder(path, lambda: log.append(name, data))
            if not _exists(path):
                return created
            self._unpack(log)  # which discards this line, unless it is the one that was just moved out
            return created and _read_file(path) == data

        return await self._run(create)

    async def replace(self, key: str, data: bytes) -> None:
        path, log = self._path(key), self._log(key.rpartition("/")[0])

        def replace() -> None:
            self._unpack(log)
            with self._temporary_file(path, data) as temporary:
                os.replace(temporary, path)
            sync_folder(os.path.dirname(path))

        await self._run(replace)

    async def names(self, prefix: str) -> list[str]:
        log = self._log(prefix)

        def names() -> list[str]:
            found = log.names() if log else []  # first, since an entry may be moving from the log to a file
            with suppress(FileNotFoundError), os.scandir(self._root / prefix) as entries:
                found += [entry.name for entry in entries if not entry.name.startswith(".") and entry.name != LOG]
            return list(dict.fromkeys(found))

        return await self._run(names)

    async def delete(self, key: str) -> None:
        log, _ = self._place(key)

        def delete() -> None:
            self._unpack(log)
            (self._root / key).unlink(missing_ok=True)

        await self._run(delete)

    async def delete_under(self, prefix: str) -> None:
        def delete() -> None:
            folder = self._root / prefix
            for temporary in self._scratch.glob(f"{_temporary_prefix(str(folder))}*"):
                temporary.unlink(missing_ok=True)
            while folder.exists():
                try:
                    shutil.rmtree(folder)
                except OSError as error:
                    # These errors mean that another cleanup or a late write is changing the folder, so try again.
                    if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
                        raise

        await self._run(delete)

    @asynccontextmanager
    async def presence(self, owner: str) -> AsyncIterator[None]:
        """Lock a file, and touch it as a heartbeat. The kernel frees the lock when this process dies."""
        path, stop = self._workers / owner, threading.Event()

        def beat() -> None:
            while not stop.wait(BEAT):
                with suppress(OSError):
                    os.utime(path)

        await self._run(lambda: self._make_folder(self._workers))
        with await self._run(lambda: open_lock_file(path)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            threading.Thread(target=beat, name="hardwon-presence", daemon=True).start()
            try:
                yield
            finally:
                stop.set()
                path.unlink(missing_ok=True)

    async def liveness(self, owner: str) -> Liveness:
        return await self._run(lambda: _liveness(self._workers / owner))

    async def sweep(self) -> None:
        def sweep() -> None:
            for path in [*self._scratch.glob("*"), *self._workers.glob("*")]:
                with suppress(FileNotFoundError):
                    if time.time() - path.stat().st_mtime > _ABANDONED_AFTER and _liveness(path) == "dead":
                        path.unlink()

        await self._run(sweep)

    def _path(self, key: str) -> str:
        return f"{self.location}/{key}"

    def _place(self, key: str) -> tuple[AppendLog | None, str]:
        """Return the log that a key belongs in, if any, and its name there."""
        logged = _LOGGED.fullmatch(key)
        return (self._log(logged[1]), logged[2]) if logged else (None, "")

    def _log(self, folder: str) -> AppendLog | None:
        """Return a folder's log, if it is a run's folder."""
        if (log := self._logs.get(folder)) is None:
            if not _RUN.fullmatch(folder):
                return None
            log = AppendLog(self._path(f"{folder}/{LOG}"))
        self._logs[folder] = log
        return log

    def _unpack(self, log: AppendLog | None) -> None:
        """Give each entry of a log a file, and delete the log, with the text of writes that lost or were cut short."""
        if log is None:
            return
        folder = os.path.dirname(log.path)

        def write(name: str, data: bytes) -> None:
            with self._temporary_file(path := f"{folder}/{name}", data, LOG) as temporary, suppress(FileExistsError):
                os.link(temporary, path)

        log.move_out(write)
        for left_by_kill in self._scratch.glob(f"{_temporary_prefix(folder)}{LOG}*"):
            left_by_kill.unlink(missing_ok=True)

    def _create_file(self, path: str, data: bytes) -> bool:
        with self._temporary_file(path, data) as temporary, suppress(FileExistsError):
            self._in_folder(path, lambda: os.link(temporary, path))
            return True
        return False

    @contextmanager
    def _temporary_file(self, path: str, data: bytes, label: str = "") -> Iterator[str]:
        """Write `data` durably to a temporary file, which the caller links or moves to `path`.

        This makes few system calls, as each one takes the interpreter's lock from the worker's event loop.
        """
        name = f"{self._scratch}/{_temporary_prefix(os.path.dirname(path))}{label}{_NAMES.getrandbits(96):x}"
        descriptor = self._in_folder(name, lambda: os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        try:
            try:
                rest = memoryview(data)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
            yield name
        finally:
            with suppress(FileNotFoundError):
                os.unlink(name)

    def _in_folder(self, path: str, make: Callable[[], T]) -> T:
        """Make the file at a path, and first its folder if that is missing."""
        try:
            return make()
        except FileNotFoundError:
            self._make_folder(Path(path).parent)
            return make()

    def _make_folder(self, path: Path) -> None:
        if not path.is_dir():
            self._make_folder(path.parent)
            path.mkdir(mode=0o700, exist_ok=True)
            sync_folder(path.parent)

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(_THREADS, work)
        except OSError as error:
            raise self._outage(error) from error

    def _outage(self, error: OSError) -> StoreUnavailable:
        return StoreUnavailable(
            f"The journal at {self._root} cannot be used: {error}. "
            "Check its disk and permissions, or set HARDWON_STORE."
        )


def _exists(path: str) -> bool:
    """Return whether a file exists. Unlike `os.path.exists`, this raises the error of a disk that cannot be read."""
    with suppress(FileNotFoundError):
        return bool(os.stat(path))
    return False


def _read(path: str, log: AppendLog | None, name: str) -> bytes | None:
    line = log.read(name) if log else None  # first, since an entry may be moving from the log to a file
    return line if (file := _read_file(path)) is None else file


def _read_file(path: str) -> bytes | None:
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        return file.readall()
    return None


def _temporary_prefix(folder: str) -> str:
    """Return the prefix of a folder's temporary files, so that deleting the folder can delete leftovers too."""
    return "".join(f"{name}." for name in folder.split("/")[-2:])


def _liveness(path: Path) -> Liveness:
    try:
        with path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return "alive" if time.time() - os.fstat(file.fileno()).st_mtime < SILENCE else "silent"
    except FileNotFoundError:
        pass
    return "dead"
