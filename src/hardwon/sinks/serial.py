"""A base for sinks whose work costs something if it is done twice."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from weakref import WeakValueDictionary

from hardwon.core.position import Position
from hardwon.journal.journal import RunJournal


class OneAtATime(ABC):
    """Works on a run in one task at a time, and finishes what it has begun even if its caller gives up."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()

    async def project(self, run: RunJournal, positions: Sequence[Position] | None) -> None:
        async def in_turn() -> None:
            async with self._locks.setdefault(run.execution, asyncio.Lock()):
                await self._project(run, positions)

        self._tasks.add(task := asyncio.create_task(in_turn()))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([task])
        task.result()

    @abstractmethod
    async def _project(self, run: RunJournal, positions: Sequence[Position] | None) -> None: ...
