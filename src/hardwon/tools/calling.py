"""Running a tool's function, and deciding what its result or its exception means."""

from __future__ import annotations

import asyncio
import inspect
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from hardwon.core import limits
from hardwon.core.errors import TransientToolError
from hardwon.core.records import Failure
from hardwon.core.threads import in_thread
from hardwon.tools.definition import AnyTool, Described

# By name, to know the exceptions of httpx, requests, aiohttp and urllib without importing them.
_NETWORK_FAULTS = {"ConnectionError", "TimeoutError", "TransportError", "Timeout", "ClientConnectionError", "URLError"}
_NOT_ALLOWED = (401, 402, 403, 407)
"""A bad key or an empty account is no mistake of the agent's."""
_NEVER_SENT = {"ConnectionRefusedError", "ConnectError", "ConnectTimeout", "ClientConnectorError"}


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
    kinds = {kind.__name__ for kind in type(error).__mro__}
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int):
        transient, unknown = status in (408, 429) or status >= 500, status in (502, 504)
    else:
        lost = bool(kinds & _NETWORK_FAULTS)
        transient, unknown = lost or isinstance(error, TransientToolError), lost and not kinds & _NEVER_SENT
    return Outcome(
        failure=Failure.of(error, teaches=not transient and status not in _NOT_ALLOWED),
        transient=transient,
        unknown=unknown,
    )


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
