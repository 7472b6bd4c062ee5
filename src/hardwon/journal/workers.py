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
    key = f"{journal.project}/workers/{owner}"
    await journal.store.create(key, worker.model_dump_json().encode())
    try:
        await live(journal)  # this removes workers that were killed
        yield
    finally:
        with suppress(StoreUnavailable):
            await journal.store.delete(key)


async def live(journal: Journal) -> list[WorkerInfo]:
    """Return the workers that are alive, and take dead ones off the list."""
    found = []
    for owner in await journal.store.names(f"{journal.project}/workers"):
        key, liveness = f"{journal.project}/workers/{owner}", await journal.store.liveness(owner)
        if liveness == "dead":
            await journal.store.delete(key)
        elif liveness == "alive":
            with suppress(ValidationError):  # the worker has just stopped, or the file is not a worker's
                found.append(WorkerInfo.model_validate_json(await journal.store.read(key) or b""))
    return found
