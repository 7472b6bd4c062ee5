"""The event loop on which a project's async tools and its lifespan run.

It is separate from the worker's loop, so that a tool which blocks cannot stall the worker.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_CLOSE_TIMEOUT = 30
"""Seconds that a lifespan gets to close. The wait is limited because a tool may still be blocking the loop."""
_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("tools_loop", default=None)


@contextmanager
def separate() -> Iterator[None]:
    """Start a loop in another thread, for the tools of all tasks that start within this block.

    Only the entry points that create the worker's loop use this. In an application's own loop, tools stay on that loop,
    because they may use the application's connections.
    """
    loop = asyncio.new_event_loop()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop):
            loop.run_forever()

    threading.Thread(target=serve, name="hardwon-tools", daemon=True).start()
    token = _loop.set(loop)
    try:
        yield
    finally:
        _loop.reset(token)
        with suppress(RuntimeError):  # a tool has already stopped the loop
            loop.call_soon_threadsafe(loop.stop)


async def run(work: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine on the tools' loop, with the caller's context variables. Cancellation is passed on to it."""
    loop = _loop.get()
    return await (asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop)) if loop else work)


@asynccontextmanager
async def entered(opener: Callable[[], AbstractAsyncContextManager[T]]) -> AsyncIterator[T]:
    """Hold a context manager open on the tools' loop.

    A single task opens and closes the context manager, as task groups require. The caller's exception is never thrown
    into it, so code after a bare `yield` runs too.
    """
    opened: Future[T] = Future()
    release: Future[None] = Future()

    async def hold() -> None:
        async with opener() as value:
            opened.set_result(value)
            await asyncio.wrap_future(release)

    holder, value = asyncio.create_task(run(hold())), asyncio.wrap_future(opened)
    try:
        either: list[asyncio.Future[Any]] = [holder, value]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if holder.done():
            holder.result()
        try:
            yield value.result()
        finally:
            if not release.done():
                release.set_result(None)
            with suppress(TimeoutError):
                await asyncio.wait_for(holder, _CLOSE_TIMEOUT)
    finally:
        holder.cancel()
