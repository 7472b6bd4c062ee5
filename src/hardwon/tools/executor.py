"""Runs a tool's function, and classifies its result or its exception."""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
import traceback
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice, starmap, zip_longest
from typing import Any, TypeVar, cast

from hardwon.core.failures import FailureKind
from hardwon.core.records import Failure
from hardwon.errors import ToolError, TransientToolError
from hardwon.tools import event_loop, results
from hardwon.tools.definition import AnyTool, NotAllowed
from hardwon.util.threads import in_thread

T = TypeVar("T")

# Exceptions are matched by class name, so that HTTP, mail and API libraries need not be imported.
_NETWORK_ERRORS = {
    "ConnectionError",
    "TimeoutError",
    "TransportError",
    "Timeout",
    "ClientConnectionError",
    "ClientPayloadError",
    "URLError",
    "IncompleteRead",
    "ChunkedEncodingError",
    "SMTPServerDisconnected",
    "APIConnectionError",
}
_NOT_ALLOWED = (401, 402, 403, 407)
"""The statuses of a bad key or an empty account. These are not the agent's mistake, so they teach no lesson."""
_NEVER_SENT = {
    "ConnectionRefusedError",
    "ConnectError",
    "ConnectTimeout",
    "ConnectTimeoutError",
    "PoolTimeout",
    "ClientConnectorError",
    "gaierror",
}
"""The exceptions which prove that no request was sent."""
_WRAPPERS = {"ConnectionError", "URLError", "APIConnectionError"}
"""The exceptions that wrap another error. Only the wrapped error tells whether the request was sent."""
_NOT_PROCESSED = (501, 503)
"""The server errors that mean a request was not processed. After any other, it may have had its effect."""
_MOST_CAUSES = 50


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
        return ToolOutcome(written.output, written.value)

    async def finish(value: Any) -> ToolOutcome:
        try:
            if abandoned.is_set():  # another tool blocked the loop until after this one's timeout
                if inspect.iscoroutine(value):
                    value.close()
                raise asyncio.CancelledError
            written = await _awaited(value, abandoned)
        except BaseException as error:
            return _failed(error)
        return ToolOutcome(written.output, written.value)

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
    errors = list(islice(_with_causes(error, outermost=True), _MOST_CAUSES))
    # A timeout that caused a failure to connect is part of that failure, and does not mean that a request was sent.
    connecting = {id(each.__cause__) for each in errors if _is_among(each, _NEVER_SENT)}
    network_errors = [
        each
        for each in errors
        if _status(each)
        or _is_among(each, _NEVER_SENT)
        or (_is_among(each, _NETWORK_ERRORS) and not (isinstance(each, TimeoutError) and id(each) in connecting))
    ]
    unknown = any(starmap(_may_have_acted, zip_longest(network_errors, network_errors[1:])))
    if isinstance(error, ToolError) and not unknown:
        network_errors = []  # a ToolError overrides its causes
    status = _status(network_errors[0]) if network_errors else None
    if status:
        transient = status in (408, 429) or status >= 500
    else:
        transient = bool(network_errors) or isinstance(error, TransientToolError)
    advice = missing_variable_advice(error)
    avoidable = not (transient or advice or status in _NOT_ALLOWED or isinstance(error, NotAllowed))
    failure = Failure.of(error, teaches=avoidable)
    return ToolOutcome(
        failure=failure.model_copy(update={"message": failure.message + advice}), transient=transient, unknown=unknown
    )


def _may_have_acted(error: BaseException, inner: BaseException | None) -> bool:
    """Return whether a request may have had its effect despite an error. `inner` is the next error in its chain."""
    if status := _status(error):
        return status >= 500 and status not in _NOT_PROCESSED
    return not _is_among(inner if inner and type(error).__name__ in _WRAPPERS else error, _NEVER_SENT)


def _is_among(error: BaseException, names: set[str]) -> bool:
    return any(kind.__name__ in names for kind in type(error).__mro__)


def _with_causes(error: BaseException, *, outermost: bool = False) -> Iterator[BaseException]:
    """Yield an exception and its causes, because libraries wrap a broken connection in their own exceptions.

    A tool's own `from None` is ignored, because hiding the cause does not undo a request.
    """
    yield error
    cause = error.__cause__ or (error.__context__ if outermost or not error.__suppress_context__ else None)
    for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [cause]):
        yield from _with_causes(inner)


def _status(error: BaseException) -> int | None:
    """Return an exception's HTTP status if it is 300 or more.

    A response that broke off midway carries a success status, which says nothing about the error.
    """
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    return status if isinstance(status, int) and status >= 300 else None


async def needs_approval(tool: AnyTool, keywords: dict[str, Any]) -> bool:
    """Return whether a call to a tool with `approval` needs it. If the predicate fails or hangs, the call does."""
    if (predicate := tool.predicate) is None:
        return True
    with suppress(Exception):
        async with asyncio.timeout(tool.spec.timeout):
            value, error = await in_thread(lambda: predicate(keywords))
            return bool(error or (await event_loop.run(_result_of(value)) if inspect.isawaitable(value) else value))
    return True


async def _result_of(awaitable: Awaitable[T]) -> T:
    return await awaitable
