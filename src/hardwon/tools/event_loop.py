"""The event loop of a project's async tools and lifespan. It is not the worker's, so a tool cannot block that one."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_CLOSING = 30
"""Seconds that a lifespan gets to close. A tool may still be blocking its loop."""
_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("tools_loop", default=None)


@contextmanager
def separate() -> Iterator[None]:
    """Give the tools of the tasks that start within this block a loop in another thread.

    It is for entry points that create the worker's loop. Inside an application's loop, tools stay on that loop,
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
        with suppress(RuntimeError):  # a tool has stopped it
            loop.call_soon_threadsafe(loop.stop)


async def run(work: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine on the tools' loop, with the caller's context variables. Cancelling this cancels it."""
    loop = _loop.get()
    return await (asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop)) if loop else work)


@asynccontextmanager
async def entered(opener: Callable[[], AbstractAsyncContextManager[T]]) -> AsyncIterator[T]:
    """Hold a context manager open on the tools' loop.

    One task opens and closes it, as task groups require. It never sees the caller's error, so that code after a bare
    `yield` runs too.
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
                await asyncio.wait_for(holder, _CLOSING)
    finally:
        holder.cancel()
