"""Limits the rate of requests across all the workers that share a store."""

from __future__ import annotations

import asyncio
import math
import time
from collections import deque
from contextlib import suppress

from hardwon.core import ids
from hardwon.journal.stores.base import Store, StoreUnavailable

_KEPT = 2.0
"""Seconds for which a used slot stays taken. Workers' clocks may differ by this much."""
_AHEAD = 0.25
"""Seconds before its start at which a slot is given out, which leaves time to reserve it in a slow store."""


class Pacer:
    """Spaces requests out by dividing time into slots, which the scopes that have requests waiting get in turn.

    A worker reserves the next free slot by creating its key in the store, and sends its request when that slot begins.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._limits: dict[str, _Limit] = {}
        self._releases: set[asyncio.Task[None]] = set()

    async def wait(self, name: str, per_second: float, scope: str) -> None:
        """Wait until a scope may send one more request under the limit called `name`."""
        name = ids.digest(name, per_second)[:16]
        limit = self._limits.setdefault(name, _Limit(per_second))
        slot = await limit.wait_for_turn(scope)
        while not await self._store.create(key := f"_scratch/slot-{name}-{slot}", b""):
            slot = limit.take_slot()
        release = asyncio.create_task(self._release(key, slot / per_second + _KEPT))
        self._releases.add(release)
        release.add_done_callback(self._releases.discard)
        await asyncio.sleep(slot / per_second - time.time())

    async def _release(self, key: str, when: float) -> None:
        await asyncio.sleep(when - time.time())
        with suppress(StoreUnavailable):
            await self._store.delete(key)


class _Limit:
    """One worker's requests that wait under one limit."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._next_slot = 0
        self._waiting: dict[str, deque[asyncio.Future[int]]] = {}
        """The requests of each scope. The first scope has the next turn, and then goes to the end."""
        self._giving_out: asyncio.Task[None] | None = None

    async def wait_for_turn(self, scope: str) -> int:
        """Wait for a scope's turn, and return the slot that it should try to reserve."""
        turn: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(scope, deque()).append(turn)
        if self._giving_out is None or self._giving_out.done():
            self._giving_out = asyncio.create_task(self._give_out_slots())
        return await turn

    def take_slot(self) -> int:
        slot = max(self._next_slot, math.ceil(time.time() * self._per_second))
        self._next_slot = slot + 1
        return slot

    async def _give_out_slots(self) -> None:
        while self._waiting:
            if (too_early := self._next_slot / self._per_second - _AHEAD - time.time()) > 0:
                await asyncio.sleep(too_early)
                continue
            scope = next(iter(self._waiting))
            turns = self._waiting.pop(scope)
            if not (turn := turns.popleft()).cancelled():
                turn.set_result(self.take_slot())
            if turns:
                self._waiting[scope] = turns
