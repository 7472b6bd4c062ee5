"""A journal store in a folder."""
# pathlib takes longer to build a path than the system takes to look it up, so frequent calls use plain text.
# ruff: noqa: PTH105, PTH108, PTH116, PTH120, PTH123

from __future__ import annotations

import asyncio
import errno
import fcntl
import os
import random
import shutil
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from hardwon.journal.stores.base import BEAT, SILENCE, Liveness, StoreUnavailable
from hardwon.util.forking import open_lock_file

T = TypeVar("T")

_ABANDONED_AFTER = 3600
_NAMES = random.Random()
"""Names temporary files. A tool may seed the shared generator."""
# The store has threads of its own, because blocked tools could fill the event loop's default pool.
_THREADS = ThreadPoolExecutor(8, thread_name_prefix="hardwon-journal")


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self._root = root
        self._scratch = root / "_scratch"
        self._workers = root / "_workers"

    async def read(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            # Most reads are of absent entries, and finding that out costs far less than handing over to a thread.
            os.stat(path)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._outage(error) from error
        return await self._run(lambda: _read(path))

    async def read_all(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._run(lambda: [_read(self._path(key)) for key in keys])

    async def create(self, key: str, data: bytes) -> bool:
        def create() -> bool:
            path = self._path(key)
            with self._temporary_file(path, data) as temporary:
                try:
                    self._in_folder(path, lambda: os.link(temporary, path))
                except FileExistsError:
                    return False
            _sync_folder(os.path.dirname(path))
            return True

        return await self._run(create)

    async def replace(self, key: str, data: bytes) -> None:
        def replace() -> None:
            path = self._path(key)
            with self._temporary_file(path, data) as temporary:
                os.replace(temporary, path)
            _sync_folder(os.path.dirname(path))

        await self._run(replace)

    async def names(self, prefix: str) -> list[str]:
        def names() -> list[str]:
            with suppress(FileNotFoundError), os.scandir(self._root / prefix) as entries:
                return [entry.name for entry in entries if not entry.name.startswith(".")]
            return []

        return await self._run(names)

    async def delete(self, key: str) -> None:
        await self._run(lambda: (self._root / key).unlink(missing_ok=True))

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

    @contextmanager
    def _temporary_file(self, path: str, data: bytes) -> Iterator[str]:
        """Write `data` durably to a temporary file, which the caller links or moves to `path`.

        This makes few system calls, as each one takes the interpreter's lock from the worker's event loop.
        """
        name = f"{self._scratch}/{_temporary_prefix(os.path.dirname(path))}{_NAMES.getrandbits(96):x}"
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
            _sync_folder(path.parent)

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


def _read(path: str) -> bytes | None:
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


def _sync_folder(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
