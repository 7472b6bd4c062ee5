"""Runs an async function over many items, a few at a time."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from itertools import islice
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

BATCH = 32
NESTED_BATCH = 8
"""The size of a batch whose items each run batches of their own."""


async def map_in_batches(work: Callable[[A], Awaitable[B]], items: Iterable[A], size: int = BATCH) -> AsyncIterator[B]:
    """Yield the result of `work` for each item, in order. The items of one batch are worked on concurrently.

    An error is raised in its item's place, once the whole batch has ended. So no work goes on behind the caller's back.
    """
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        for result in await asyncio.gather(*map(work, batch), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            yield result


async def gather_in_batches(work: Callable[[A], Awaitable[B]], items: Iterable[A], size: int = BATCH) -> list[B]:
    """Return all the results of `map_in_batches`."""
    return [result async for result in map_in_batches(work, items, size)]
