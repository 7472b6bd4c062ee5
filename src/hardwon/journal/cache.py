"""Caches journal entries and values in a bounded amount of memory."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakValueDictionary

from cachetools import LRUCache, RRCache

from hardwon import limits

T = TypeVar("T")

_SMALL_TOTAL = 64 * 1024 * 1024
_LARGE = 1024 * 1024
_LARGE_TOTAL = 3 * limits.RESULT
"""The size of the cache for large values. It fits a fan-out's list, the run's inputs and a step's output."""
_OBJECT_OVERHEAD = 3000
"""Roughly how many bytes an entry's Python objects take beyond the size of its JSON."""
_RETIRED_KEPT = 128


class Key(NamedTuple):
    run: str
    name: str
    redactions: int


class _Recent(LRUCache[Key, tuple[Any, int]]):
    """The small values, with an index of each run's keys."""

    def __init__(self) -> None:
        super().__init__(_SMALL_TOTAL, getsizeof=lambda item: item[1])
        self.keys_of: dict[str, set[Key]] = {}

    def __setitem__(self, key: Key, item: tuple[Any, int]) -> None:
        super().__setitem__(key, item)
        self.keys_of.setdefault(key.run, set()).add(key)

    def __delitem__(self, key: Key) -> None:
        super().__delitem__(key)
        self.keys_of[key.run].remove(key)
        if not self.keys_of[key.run]:
            del self.keys_of[key.run]


class Cache:
    """A cache that keeps large values apart from small ones, so that neither kind evicts the other."""

    def __init__(self) -> None:
        self._small = _Recent()
        # The items of a fan-out read the same values in a cycle. If those do not all fit, evicting the least recently
        # used would miss on every read. Random eviction misses only in proportion to the excess.
        self._large: RRCache[Key, tuple[Any, int]] = RRCache(_LARGE_TOTAL, getsizeof=lambda item: item[1])
        self._making: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()
        self._retired: dict[str, None] = {}

    def get(self, key: Key) -> Any:
        found = self._find(key)
        return found[0] if found else None

    def put(self, key: Key, value: Any, size: int) -> None:
        if size < _LARGE:
            self._small[key] = (value, size + _OBJECT_OVERHEAD)
        else:
            self._large[key] = (value, min(size, _LARGE_TOTAL))

    async def get_or_make(self, key: Key, make: Callable[[], Awaitable[tuple[T, int]]]) -> T:
        """Return a cached value, or make it once however many tasks ask. `make` returns the value and its size."""
        if (found := self._find(key)) is None:
            async with self._making.setdefault(key, asyncio.Lock()):
                if (found := self._find(key)) is None:
                    found = await make()
                    self.put(key, *found)
        return cast(T, found[0])

    def drop(self, key: Key) -> None:
        self._small.pop(key, None)
        self._large.pop(key, None)

    def drop_large(self, run: str) -> None:
        for key in [key for key in self._large if key.run == run]:
            del self._large[key]

    def retire(self, run: str) -> None:
        """Drop a run's values soon. They stay for a while, since the sinks read a run just after its end."""
        self._retired[run] = None
        if len(self._retired) > _RETIRED_KEPT:
            del self._retired[oldest := next(iter(self._retired))]
            for key in list(self._small.keys_of.get(oldest, ())):
                del self._small[key]

    def _find(self, key: Key) -> tuple[Any, int] | None:
        return self._small.get(key) or self._large.get(key)
