"""Caches journal entries and values in a bounded amount of memory."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast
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


class Cache:
    """A cache that keeps large values apart from small ones, so that neither kind evicts the other."""

    def __init__(self) -> None:
        self._small: LRUCache[str, tuple[Any, int]] = LRUCache(_SMALL_TOTAL, getsizeof=lambda item: item[1])
        # The items of a fan-out read the same values in a cycle. If those do not all fit, evicting the least recently
        # used would miss on every read. Random eviction misses only in proportion to the excess.
        self._large: RRCache[str, tuple[Any, int]] = RRCache(_LARGE_TOTAL, getsizeof=lambda item: item[1])
        self._making: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def get(self, key: str) -> Any:
        found = self._find(key)
        return found[0] if found else None

    def put(self, key: str, value: Any, size: int) -> None:
        if size < _LARGE:
            self._small[key] = (value, size + _OBJECT_OVERHEAD)
        else:
            self._large[key] = (value, min(size, _LARGE_TOTAL))

    async def get_or_make(self, key: str, make: Callable[[], Awaitable[tuple[T, int]]]) -> T:
        """Return a cached value, or make it once however many tasks ask. `make` returns the value and its size."""
        if (found := self._find(key)) is None:
            async with self._making.setdefault(key, asyncio.Lock()):
                if (found := self._find(key)) is None:
                    found = await make()
                    self.put(key, *found)
        return cast(T, found[0])

    def drop(self, key: str) -> None:
        self._small.pop(key, None)
        self._large.pop(key, None)

    def drop_large(self, prefix: str) -> None:
        for key in [key for key in self._large if key.startswith(prefix)]:
            del self._large[key]

    def _find(self, key: str) -> tuple[Any, int] | None:
        return self._small.get(key) or self._large.get(key)
