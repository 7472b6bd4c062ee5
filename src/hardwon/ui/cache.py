"""Runs slow work in the background and caches its result, such as reading a long run or summing up a month."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from cachetools import LRUCache

T = TypeVar("T")

_WAIT = 0.15
"""Seconds that a request waits for the work."""
_KEEP_FACTOR = 10
"""A slow result is kept for this many times as long as it took, so that an open page cannot keep a database busy."""


@dataclass
class _Job:
    version: Hashable
    task: asyncio.Task[None] | None = None
    value: Any = None
    error: Exception | None = None
    good_until: float = 0


class BackgroundCache:
    """Lets a page answer quickly with the last result of slow work, or with a gap that the browser fills in later."""

    def __init__(self) -> None:
        self._jobs: LRUCache[Hashable, _Job] = LRUCache(64)

    async def get(
        self,
        key: Hashable,
        work: Callable[[], Coroutine[Any, Any, T]],
        *,
        final: bool = False,
        version: Hashable = None,
    ) -> T | None:
        """Return the latest result of some work, or None if there is none yet. A `final` result is computed only once.

        A result from another `version` is dropped, never returned. Work that reads a run passes the run's count of
        redactions, so that text which `forget` has removed is not shown again.
        """
        job = self._jobs.get(key)
        if job is None or job.version != version:
            job = self._jobs[key] = _Job(version)
        if job.task is None and job.error is None and time.monotonic() >= job.good_until:
            job.task = asyncio.create_task(_run(job, work, final))
        if job.task:
            await asyncio.wait([job.task], timeout=_WAIT)
        if job.error:
            self._jobs.pop(key, None)
            raise job.error
        return cast("T | None", job.value)


async def _run(job: _Job, work: Callable[[], Coroutine[Any, Any, Any]], final: bool) -> None:
    began = time.monotonic()
    try:
        job.value = await work()
    except Exception as error:
        job.error = error
    took = time.monotonic() - began
    if final:
        job.good_until = float("inf")
    elif took > _WAIT:
        job.good_until = time.monotonic() + _KEEP_FACTOR * took
    job.task = None
