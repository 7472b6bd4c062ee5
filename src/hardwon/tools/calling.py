"""Running a tool's function, and deciding what its result or its exception means."""

from __future__ import annotations

import asyncio
import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, starmap, zip_longest
from typing import Any

from pydantic_core import to_jsonable_python

from hardwon.core import limits
from hardwon.core.errors import ToolError, TransientToolError
from hardwon.core.records import Failure
from hardwon.core.threads import in_thread
from hardwon.tools.definition import AnyTool, Described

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
_NEVER_SENT = {"ConnectionRefusedError", "ConnectError", "ConnectTimeout", "ClientConnectorError", "gaierror"}
_WRAPPERS = {"ConnectionError", "URLError", "APIConnectionError"}
"""These leave it to their cause to say whether a request was sent."""
_NOT_TAKEN_UP = (501, 503)
"""After any other server error, the request may have had its effect."""
_MOST_CAUSES = 50


@dataclass(frozen=True)
class Outcome:
    output: str = ""
    value: str | None = None
    """The result as JSON, unless it is plain text."""
    failure: Failure | None = None
    transient: bool = False
    unknown: bool = False
    """Whether the call may have had its effect though it gave no result."""
    ran: bool = False
    """Whether it ran to its end, and only its result is of no use."""


async def call(tool: AnyTool, keywords: dict[str, Any], timeout: float) -> Outcome:
    """Run a tool. One that overruns or is cancelled is left behind, since a thread cannot be stopped."""
    task = asyncio.create_task(_outcome(tool, keywords))
    try:
        await asyncio.wait([task], timeout=timeout)
    finally:
        overran = task.cancel()
    if overran:
        failure = Failure(type="ToolTimeout", message=f"No result after {timeout:g} s.", teaches=False)
        return Outcome(failure=failure, unknown=True)
    return task.result()


async def _outcome(tool: AnyTool, keywords: dict[str, Any]) -> Outcome:
    try:
        if inspect.iscoroutinefunction(tool.function):
            value = await tool.function(**keywords)
        else:
            value, error = await in_thread(lambda: tool.function(**keywords))
            if error:
                return _failed(error)
            if inspect.isawaitable(value):
                value = await value
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        return _failed(error)
    return _returned(value)


def _failed(error: BaseException) -> Outcome:
    """The outermost exception that says anything decides on a retry. Any of them can put the effect in doubt."""
    errors = [] if isinstance(error, ToolError) else islice(_with_causes(error), _MOST_CAUSES)
    telling = [each for each in errors if _status(each) or _is_among(each, _NETWORK_FAULTS | _NEVER_SENT)]
    status = _status(telling[0]) if telling else None
    if status:
        transient = status in (408, 429) or status >= 500
    else:
        transient = bool(telling) or isinstance(error, TransientToolError)
    return Outcome(
        failure=Failure.of(error, teaches=not transient and status not in _NOT_ALLOWED),
        transient=transient,
        unknown=any(starmap(_may_have_acted, zip_longest(telling, telling[1:]))),
    )


def _may_have_acted(error: BaseException, inner: BaseException | None) -> bool:
    if status := _status(error):
        return status >= 500 and status not in _NOT_TAKEN_UP
    return not _is_among(inner if inner and type(error).__name__ in _WRAPPERS else error, _NEVER_SENT)


def _is_among(error: BaseException, names: set[str]) -> bool:
    return any(kind.__name__ in names for kind in type(error).__mro__)


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    """Libraries wrap a broken connection in exceptions of their own."""
    yield error
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [cause]):
        yield from _with_causes(inner)


def _status(error: BaseException) -> int | None:
    """A reply that broke off has the status of a success, which says nothing."""
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    return status if isinstance(status, int) and status >= 300 else None


def _returned(value: object) -> Outcome:
    text, value = (value.text, value.value) if isinstance(value, Described) else ("", value)
    try:
        data = None if isinstance(value, str) and value else _as_json(value)
        output = value if isinstance(value, str) else text or data or ""
    except Exception as error:
        message = f"The tool ran, but its result, a {type(value).__name__}, cannot be written as JSON: {error}"
        return Outcome(failure=Failure(type="BadResult", message=message), ran=True)
    if (size := max(len(output), len(data or ""))) > limits.RESULT:
        message = (
            f"The tool ran, but its result has {size:,} characters and the limit is {limits.RESULT:,}. Ask it for less."
        )
        return Outcome(failure=Failure(type="ResultTooLarge", message=message), ran=True)
    return Outcome("(no output)" if value is None or not output else output, data)


def _as_json(value: object) -> str:
    return json.dumps(to_jsonable_python(value, inf_nan_mode="strings"), ensure_ascii=False)


async def needs_approval(tool: AnyTool, keywords: dict[str, Any]) -> bool:
    """A predicate that fails or hangs asks, as that is the safe side."""
    if (predicate := tool.predicate) is None:
        return True
    with suppress(Exception):
        async with asyncio.timeout(tool.spec.timeout):
            value, error = await in_thread(lambda: predicate(keywords))
            return bool(error or (await value if inspect.isawaitable(value) else value))
    return True
