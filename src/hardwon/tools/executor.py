"""Runs a tool's function, and classifies its result or its exception."""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
import traceback
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from hardwon.core.failures import FailureKind
from hardwon.core.files import File
from hardwon.core.records import Failure
from hardwon.errors import ToolError, TransientToolError
from hardwon.tools import event_loop, network_errors, results
from hardwon.tools.definition import AnyTool, NotAllowed
from hardwon.util.threads import in_thread

T = TypeVar("T")

_NOT_ALLOWED = (401, 402, 403, 407)
"""The statuses of a bad key or an empty account. These are not the agent's mistake, so they teach no lesson."""


@dataclass(frozen=True)
class ToolOutcome:
    """The result or the failure of one attempt to call a tool."""

    output: str = ""
    value: str | None = None
    """The result as JSON, unless it is plain text."""
    failure: Failure | None = None
    transient: bool = False
    unknown: bool = False
    """Whether the call may have had its effect even though it gave no result."""
    ran: bool = False
    """Whether the call failed only because its result was unusable, after the tool had run to its end."""
    files: Sequence[File] = ()


async def call(tool: AnyTool, keywords: dict[str, Any], timeout: float) -> ToolOutcome:
    """Run a tool. A call that times out or is cancelled is abandoned, because a thread cannot be stopped."""
    abandoned = threading.Event()
    task = asyncio.create_task(_outcome(tool, keywords, abandoned))
    try:
        await asyncio.wait([task], timeout=timeout)
    finally:
        abandoned.set()
        timed_out = task.cancel()
    if timed_out:
        failure = Failure(type=FailureKind.TOOL_TIMEOUT, message=f"No result after {timeout:g} s.", teaches=False)
        return ToolOutcome(failure=failure, unknown=True)
    return task.result()


async def _outcome(tool: AnyTool, keywords: dict[str, Any], abandoned: threading.Event) -> ToolOutcome:
    def start() -> Any:
        """Call the function and serialize a plain result in the same thread, which a database cursor may require."""
        try:
            value = tool.invoke(keywords)
            if inspect.isawaitable(value) or isinstance(value, AsyncIterator):
                return value
            written = results.write(value, abandoned)
        except BaseException as error:
            return _failed(error)
        return ToolOutcome(written.output, written.value, files=written.files)

    async def finish(value: Any) -> ToolOutcome:
        try:
            if abandoned.is_set():  # another tool blocked the loop until after this one's timeout
                if inspect.iscoroutine(value):
                    value.close()
                raise asyncio.CancelledError
            written = await _awaited(value, abandoned)
        except BaseException as error:
            return _failed(error)
        return ToolOutcome(written.output, written.value, files=written.files)

    started = start() if inspect.iscoroutinefunction(tool.function) else await _off_loop(start)
    if isinstance(started, ToolOutcome):
        return started
    return await (finish(started) if tool.on_worker_loop else event_loop.run(finish(started)))


async def _awaited(value: Any, abandoned: threading.Event) -> results.Written:
    """Await a coroutine or collect an async iterator's items, and serialize the result."""
    while inspect.isawaitable(value):
        value = await value
    if isinstance(value, str):
        return results.write(value, abandoned)
    if not isinstance(value, AsyncIterator):
        return await _off_loop(partial(results.write, value, abandoned))
    items = results.JsonWriter(abandoned)
    try:
        async for item in value:
            await _off_loop(partial(items.add, item))
    finally:
        if isinstance(value, AsyncGenerator):
            await value.aclose()
    return items.as_list()


async def _off_loop(work: Callable[[], T]) -> T:
    value, error = await in_thread(work)
    if error:
        raise error
    return cast(T, value)


def missing_variable_advice(error: BaseException) -> str:
    """Return advice to append to a KeyError from `os.environ[…]`, or an empty string for any other error."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, KeyError) and frames and frames[-1].f_code is type(os.environ).__getitem__.__code__:
        return (
            " is not set in the environment. Tools do not see .env: "
            "export the variable, or call dotenv.load_dotenv() in the tools file."
        )
    return ""


def _failed(error: BaseException) -> ToolOutcome:
    """Classify a tool's exception, together with its causes.

    The outermost network or HTTP error decides whether the failure is transient. Any such error among the causes can
    make the outcome unknown.
    """
    if isinstance(error, results.UnusableResult):
        return ToolOutcome(failure=Failure(type=type(error).__name__, message=str(error)), ran=True)
    causes = network_errors.find(error)
    unknown = network_errors.may_have_acted(causes)
    if isinstance(error, ToolError) and not unknown:
        causes = []  # a ToolError overrides its causes
    status = network_errors.http_status(causes[0]) if causes else None
    if status:
        transient = status in (408, 429) or status >= 500
    else:
        transient = bool(causes) or isinstance(error, TransientToolError)
    advice = missing_variable_advice(error)
    avoidable = not (transient or advice or status in _NOT_ALLOWED or isinstance(error, NotAllowed))
    failure = Failure.of(error, teaches=avoidable)
    return ToolOutcome(
        failure=failure.model_copy(update={"message": failure.message + advice}), transient=transient, unknown=unknown
    )


async def needs_approval(tool: AnyTool, keywords: dict[str, Any]) -> bool:
    """Return whether a call to a tool with `approval` must be approved. A predicate that fails or hangs means yes."""
    if (predicate := tool.predicate) is None:
        return True
    with suppress(Exception):
        async with asyncio.timeout(tool.spec.timeout):
            value, error = await in_thread(lambda: predicate(keywords))
            return bool(error or (await event_loop.run(_result_of(value)) if inspect.isawaitable(value) else value))
    return True


async def _result_of(awaitable: Awaitable[T]) -> T:
    return await awaitable
