"""Work that may outlast a request, such as reading a long run or summing up a month."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from cachetools import LRUCache

T = TypeVar("T")

_PATIENCE = 0.15
_REST = 10
"""Slow work rests for this many times as long as it took, so that an open page cannot keep a database busy."""


@dataclass
class _Job:
    task: asyncio.Task[None] | None = None
    value: Any = None
    error: Exception | None = None
    good_until: float = 0


class BackgroundCache:
    """A page waits a moment for it, and then answers with the last result or a gap, which the browser fills in."""

    def __init__(self) -> None:
        self._jobs: LRUCache[Hashable, _Job] = LRUCache(64)

    async def get(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]], *, final: bool = False) -> T | None:
        """Return None while there is no result. A `final` one is not worked out again."""
        job = self._jobs.setdefault(key, _Job())
        if job.task is None and job.error is None and time.monotonic() >= job.good_until:
            job.task = asyncio.create_task(_do(job, work, final))
        if job.task:
            await asyncio.wait([job.task], timeout=_PATIENCE)
        if job.error:
            self._jobs.pop(key, None)
            raise job.error
        return cast("T | None", job.value)


async def _do(job: _Job, work: Callable[[], Coroutine[Any, Any, Any]], final: bool) -> None:
    began = time.monotonic()
    try:
        job.value = await work()
    except Exception as error:
        job.error = error
    took = time.monotonic() - began
    job.good_until = float("inf") if final else time.monotonic() + _REST * took * (took > _PATIENCE)
    job.task = None
