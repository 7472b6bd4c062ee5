"""Running a tool's function, and deciding what its result or its exception means."""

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

# By name, to know the exceptions of HTTP clients, mail clients and API libraries without importing them.
_NETWORK_FAULTS = {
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
"""A bad key or an empty account is no mistake of the agent's."""
_NEVER_SENT = {
    "ConnectionRefusedError",
    "ConnectError",
    "ConnectTimeout",
    "ConnectTimeoutError",
    "PoolTimeout",
    "ClientConnectorError",
    "gaierror",
}
_WRAPPERS = {"ConnectionError", "URLError", "APIConnectionError"}
"""These leave it to their cause to say whether a request was sent."""
_NOT_TAKEN_UP = (501, 503)
"""After any other server error, the request may have had its effect."""
_MOST_CAUSES = 50


@dataclass(frozen=True)
class ToolOutcome:
    output: str = ""
    value: str | None = None
    """The result as JSON, unless it is plain text."""
    failure: Failure | None = None
    transient: bool = False
    unknown: bool = False
    """Whether the call may have had its effect though it gave no result."""
    ran: bool = False
    """Whether it ran to its end, and only its result is of no use."""


async def call(tool: AnyTool, keywords: dict[str, Any], timeout: float) -> ToolOutcome:
    """Run a tool. One that overruns or is cancelled is left behind, since a thread cannot be stopped."""
    abandoned = threading.Event()
    task = asyncio.create_task(_outcome(tool, keywords, abandoned))
    try:
        await asyncio.wait([task], timeout=timeout)
    finally:
        abandoned.set()
        overran = task.cancel()
    if overran:
        failure = Failure(type=FailureKind.TOOL_TIMEOUT, message=f"No result after {timeout:g} s.", teaches=False)
        return ToolOutcome(failure=failure, unknown=True)
    return task.result()


async def _outcome(tool: AnyTool, keywords: dict[str, Any], abandoned: threading.Event) -> ToolOutcome:
    def start() -> Any:
        """Call the function. A plain result is written in the same thread, which a database's cursor may need."""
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
    """Await a coroutine or collect an async iterator's items, and write the result."""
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
    """Return what to add to the message of an error that `os.environ[…]` raised, and nothing for any other."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, KeyError) and frames and frames[-1].f_code is type(os.environ).__getitem__.__code__:
        return (
            " is not set in the environment. Tools do not see .env: "
            "export the variable, or call dotenv.load_dotenv() in the tools file."
        )
    return ""


def _failed(error: BaseException) -> ToolOutcome:
    """The outermost exception that says anything decides on a retry. Any of them can put the effect in doubt."""
    if isinstance(error, results.UnusableResult):
        return ToolOutcome(failure=Failure(type=type(error).__name__, message=str(error)), ran=True)
    errors = list(islice(_with_causes(error, outermost=True), _MOST_CAUSES))
    # The timeout that a failure to connect was raised from is a part of that failure.
    connecting = {id(each.__cause__) for each in errors if _is_among(each, _NEVER_SENT)}
    telling = [
        each
        for each in errors
        if _status(each)
        or _is_among(each, _NEVER_SENT)
        or (_is_among(each, _NETWORK_FAULTS) and not (isinstance(each, TimeoutError) and id(each) in connecting))
    ]
    unknown = any(starmap(_may_have_acted, zip_longest(telling, telling[1:])))
    if isinstance(error, ToolError) and not unknown:
        telling = []  # the tool has said what the error means
    status = _status(telling[0]) if telling else None
    if status:
        transient = status in (408, 429) or status >= 500
    else:
        transient = bool(telling) or isinstance(error, TransientToolError)
    advice = missing_variable_advice(error)
    avoidable = not (transient or advice or status in _NOT_ALLOWED or isinstance(error, NotAllowed))
    failure = Failure.of(error, teaches=avoidable)
    return ToolOutcome(
        failure=failure.model_copy(update={"message": failure.message + advice}), transient=transient, unknown=unknown
    )


def _may_have_acted(error: BaseException, inner: BaseException | None) -> bool:
    if status := _status(error):
        return status >= 500 and status not in _NOT_TAKEN_UP
    return not _is_among(inner if inner and type(error).__name__ in _WRAPPERS else error, _NEVER_SENT)


def _is_among(error: BaseException, names: set[str]) -> bool:
    return any(kind.__name__ in names for kind in type(error).__mro__)


def _with_causes(error: BaseException, *, outermost: bool = False) -> Iterator[BaseException]:
    """Libraries wrap a broken connection in exceptions of their own. A tool's `from None` does not undo a request."""
    yield error
    cause = error.__cause__ or (error.__context__ if outermost or not error.__suppress_context__ else None)
    for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [cause]):
        yield from _with_causes(inner)


def _status(error: BaseException) -> int | None:
    """A reply that broke off has the status of a success, which says nothing."""
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    return status if isinstance(status, int) and status >= 300 else None


async def needs_approval(tool: AnyTool, keywords: dict[str, Any]) -> bool:
    """A predicate that fails or hangs asks, as that is the safe side."""
    if (predicate := tool.predicate) is None:
        return True
    with suppress(Exception):
        async with asyncio.timeout(tool.spec.timeout):
            value, error = await in_thread(lambda: predicate(keywords))
            return bool(error or (await event_loop.run(_result_of(value)) if inspect.isawaitable(value) else value))
    return True


async def _result_of(awaitable: Awaitable[T]) -> T:
    return await awaitable
