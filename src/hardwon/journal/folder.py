"""A journal store in a folder."""

from __future__ import annotations

import asyncio
import fcntl
import os
import shutil
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from hardwon.core.forking import open_lock_file
from hardwon.journal.store import BEAT, SILENCE, Liveness, StoreUnavailable

T = TypeVar("T")

_ABANDONED_AFTER = 3600
# Not the loop's default pool, which blocked tools could fill.
_THREADS = ThreadPoolExecutor(8, thread_name_prefix="hardwon-journal")


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self._root = root
        self._scratch = root / "_scratch"
        self._workers = root / "_workers"

    async def read(self, key: str) -> bytes | None:
        def read() -> bytes | None:
            with suppress(FileNotFoundError):
                return (self._root / key).read_bytes()
            return None

        return await self._run(read)

    async def create(self, key: str, data: bytes) -> bool:
        def create() -> bool:
            path = self._root / key
            self._make_folder(self._scratch)
            self._make_folder(path.parent)
            with tempfile.NamedTemporaryFile(dir=self._scratch) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
                try:
                    os.link(file.name, path)
                except FileExistsError:
                    return False
            _sync_folder(path.parent)
            return True

        return await self._run(create)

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
            while (self._root / prefix).exists():
                with suppress(FileNotFoundError):  # another cleanup is at the same folder
                    shutil.rmtree(self._root / prefix)

        await self._run(delete)

    @asynccontextmanager
    async def presence(self, owner: str) -> AsyncIterator[None]:
        """Hold a lock, which the kernel frees when this process dies, and touch it as a sign of life."""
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

    def _make_folder(self, path: Path) -> None:
        if not path.is_dir():
            self._make_folder(path.parent)
            path.mkdir(mode=0o700, exist_ok=True)
            _sync_folder(path.parent)

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(_THREADS, work)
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
