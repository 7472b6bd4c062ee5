"""A journal store in a folder."""

from __future__ import annotations

import asyncio
import errno
import fcntl
import os
import shutil
import tempfile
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
# The store has threads of its own, because blocked tools could fill the event loop's default pool.
_THREADS = ThreadPoolExecutor(8, thread_name_prefix="hardwon-journal")


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self._root = root
        self._scratch = root / "_scratch"
        self._workers = root / "_workers"

    async def read(self, key: str) -> bytes | None:
        path = self._root / key
        with self._report_outage(), suppress(FileNotFoundError):
            # Most reads are of absent entries, and finding that out costs far less than handing over to a thread.
            path.stat()
            return await asyncio.get_running_loop().run_in_executor(_THREADS, path.read_bytes)
        return None

    async def read_all(self, keys: Sequence[str]) -> list[bytes | None]:
        def read(key: str) -> bytes | None:
            with suppress(FileNotFoundError):
                return (self._root / key).read_bytes()
            return None

        return await self._run(lambda: [read(key) for key in keys])

    async def create(self, key: str, data: bytes) -> bool:
        def create() -> bool:
            path = self._root / key
            self._make_folder(path.parent)
            with self._temporary_file(path, data) as temporary:
                try:
                    os.link(temporary, path)
                except FileExistsError:
                    return False
            _sync_folder(path.parent)
            return True

        return await self._run(create)

    async def replace(self, key: str, data: bytes) -> None:
        def replace() -> None:
            path = self._root / key
            with self._temporary_file(path, data) as temporary:
                temporary.replace(path)
            _sync_folder(path.parent)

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
            for temporary in self._scratch.glob(f"{self._temporary_prefix(folder)}*"):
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

    @contextmanager
    def _temporary_file(self, path: Path, data: bytes) -> Iterator[Path]:
        """Write `data` durably to a temporary file, which the caller links or moves to `path`."""
        self._make_folder(self._scratch)
        descriptor, name = tempfile.mkstemp(dir=self._scratch, prefix=self._temporary_prefix(path.parent))
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            yield Path(name)
        finally:
            Path(name).unlink(missing_ok=True)

    def _temporary_prefix(self, folder: Path) -> str:
        """Return the prefix of a folder's temporary files, so that deleting the folder can delete leftovers too."""
        return f"{folder.parent.name}.{folder.name}."

    def _make_folder(self, path: Path) -> None:
        if not path.is_dir():
            self._make_folder(path.parent)
            path.mkdir(mode=0o700, exist_ok=True)
            _sync_folder(path.parent)

    async def _run(self, work: Callable[[], T]) -> T:
        with self._report_outage():
            return await asyncio.get_running_loop().run_in_executor(_THREADS, work)

    @contextmanager
    def _report_outage(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnavailable(
                f"The journal at {self._root} cannot be used: {error}. "
                "Check its disk and permissions, or set HARDWON_STORE."
            ) from error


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


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
