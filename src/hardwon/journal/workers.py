"""The list of a project's long-running workers, with what each of them can run."""

from __future__ import annotations

import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pydantic import BaseModel, Field, ValidationError

from hardwon.journal.journal import Journal
from hardwon.journal.stores.base import StoreUnavailable


class WorkerInfo(BaseModel, frozen=True, defer_build=True):
    """What a worker had loaded when it began to serve a task queue."""

    host: str = Field(default_factory=socket.gethostname)
    pid: int = Field(default_factory=os.getpid)
    queue: str
    identity: str = ""
    """The name by which Temporal knows the worker."""
    code: str
    """The digest of the project's Python files."""
    functions: str = ""
    """The digest of the source of its Python chains, which a plugin may have from outside the project's files."""
    chains: list[str]
    """The names of the project's chains."""
    tools: dict[str, str]
    """For each tool, a digest of its parameters."""


@asynccontextmanager
async def listed(journal: Journal, owner: str, worker: WorkerInfo) -> AsyncIterator[None]:
    """Put a worker on the list for the duration of the block. `owner` is the name of its presence in the store."""
    await add(journal, owner, worker)
    try:
        yield
    finally:
        with suppress(StoreUnavailable):
            await remove(journal, owner)


async def add(journal: Journal, owner: str, worker: WorkerInfo) -> None:
    await journal.store.create(_key(journal, owner), worker.model_dump_json().encode())


async def remove(journal: Journal, owner: str) -> None:
    await journal.store.delete(_key(journal, owner))


async def owners(journal: Journal) -> list[str]:
    """Return the names of the listed workers. One that was killed stays listed until another has freed its calls."""
    return await journal.store.names(f"{journal.project}/workers")


async def read(journal: Journal, owner: str) -> WorkerInfo | None:
    with suppress(ValidationError):  # the worker has just stopped, or the file is not a worker's
        return WorkerInfo.model_validate_json(await journal.store.read(_key(journal, owner)) or b"")
    return None


async def live(journal: Journal) -> list[WorkerInfo]:
    """Return the workers that are alive."""
    alive = [owner for owner in await owners(journal) if await journal.store.liveness(owner) == "alive"]
    return [worker for owner in alive if (worker := await read(journal, owner))]


def _key(journal: Journal, owner: str) -> str:
    return f"{journal.project}/workers/{owner}"
