"""`activity_tool`: a user's own Temporal activity as a tool, which runs on the user's own workers."""

from __future__ import annotations

import asyncio
import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, Self

from pydantic_core import to_jsonable_python
from temporalio import activity, exceptions
from temporalio.client import WorkflowFailureError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.service import RPCError, RPCStatusCode

from hardwon.core import payloads
from hardwon.core.records import TOOL_TIMEOUT
from hardwon.errors import ToolError, TransientToolError, UsageError
from hardwon.tools.definition import NotAllowed, Tool
from hardwon.util.text import code_span

_GRACE = 10
"""Seconds by which the activity's workflow may outlast the tool's timeout."""
_REFUSED = (RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNAUTHENTICATED)


class ActivityFailed(ConnectionError):
    """An activity failed, but may have had its effect. As with any ConnectionError, the call's outcome is unknown."""


class ActivityTool(Tool[..., Any]):
    """A tool whose every attempt is one attempt of an activity, in a workflow of its own."""

    on_worker_loop = True
    activity: str
    task_queue: str
    heartbeat_timeout: float | None
    _workflow_id = ""
    _starts = True

    def in_workflow(self, workflow_id: str, *, start: bool = True) -> Self:
        """Return the tool for one attempt. Without `start`, it only awaits the workflow of an earlier attempt."""
        attempt = copy.copy(self)
        attempt._workflow_id, attempt._starts = workflow_id, start
        return attempt

    async def invoke(self, keywords: Mapping[str, Any]) -> Any:
        handle = activity.client().get_workflow_handle(self._workflow_id)
        try:
            if self._starts:
                await self._start(keywords)
            while True:
                try:
                    return await handle.result()
                except RPCError as error:
                    if error.status == RPCStatusCode.NOT_FOUND or error.status in _REFUSED:
                        raise
                await asyncio.sleep(0.5)  # Temporal cannot be reached, but the activity may still be running
        except WorkflowFailureError as error:
            failure = self._failure(error.cause)
        except RPCError as error:
            failure = ActivityFailed(f"Temporal gave no result: {error.message}")
        except asyncio.CancelledError:
            if not activity.is_worker_shutdown():  # after a shutdown, the next worker collects the result
                with suppress(RPCError):
                    await handle.terminate(reason="The call was cancelled or timed out.")
            raise
        raise failure  # outside the handlers, whose errors would count as its causes

    async def _start(self, keywords: Mapping[str, Any]) -> None:
        arguments = to_jsonable_python([keywords[name] for name in inspect.signature(self.function).parameters])
        timeout = self.spec.timeout
        try:
            await activity.client().start_workflow(
                payloads.ACTIVITY_WORKFLOW,
                payloads.ActivityCall(self.activity, self.task_queue, arguments, timeout, self.heartbeat_timeout),
                id=self._workflow_id,
                task_queue=activity.info().task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                execution_timeout=timedelta(seconds=timeout + _GRACE),
                task_timeout=payloads.WORKFLOW_TASK_TIMEOUT,
                static_summary=f"Tool {code_span(self.name)}",
            )
        except RPCError as error:
            if error.status not in _REFUSED:
                raise
            raise NotAllowed(f"Temporal refused the call: {error.message}") from None

    def _failure(self, error: BaseException) -> Exception:
        """Return the exception that says whether a failed activity may have had its effect."""
        cause = error.cause if isinstance(error, exceptions.ActivityError) and error.cause else error
        if isinstance(cause, exceptions.TimeoutError) and cause.type == exceptions.TimeoutType.SCHEDULE_TO_START:
            return TransientToolError(f"No worker took the call from the task queue {self.task_queue!r}.")
        if not isinstance(cause, exceptions.ApplicationError):
            return ActivityFailed(str(cause))
        if cause.type == "NotFoundError" and cause.message.startswith(f"Activity function {self.activity} "):
            return NotAllowed(f"The workers of the task queue {self.task_queue!r} have no activity {self.activity!r}.")
        if cause.type == TransientToolError.__name__:
            return TransientToolError(cause.message)
        if cause.non_retryable or cause.type == ToolError.__name__:
            return ToolError(cause.message)
        return ActivityFailed(str(cause))


def activity_tool(
    function: Callable[..., Any],
    *,
    task_queue: str,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    examples: Sequence[Any] = (),
    timeout: float = TOOL_TIMEOUT,
    heartbeat_timeout: float | None = None,
    approval: bool | Callable[..., Any] = False,
) -> ActivityTool:
    """Declare a Temporal activity as a tool. It is started at most once for each call, unless it is `idempotent`.

    `function` is the function or method that has `@activity.defn`. It is read for its name and parameters, and is
    run only by the workers of `task_queue`.
    """
    activity_name = getattr(getattr(function, "__temporal_activity_definition", None), "name", None)
    if not activity_name:
        raise UsageError(
            f"{getattr(function, '__name__', function)!r} is not a named activity. "
            "Give activity_tool a function that has @activity.defn, or use @hardwon.tool."
        )
    if not (isinstance(task_queue, str) and task_queue.strip()):
        raise UsageError(f"The activity {activity_name!r} needs a task_queue: the one that its workers poll.")
    if heartbeat_timeout is not None and not (isinstance(heartbeat_timeout, int | float) and heartbeat_timeout > 0):
        raise UsageError(f"The heartbeat_timeout of the activity {activity_name!r} must be a number of seconds.")
    if next(iter(inspect.signature(function).parameters), None) == "self":
        function = partial(function, None)  # the activity's workers have the object
    declared = ActivityTool(function, name, idempotent, examples, timeout, approval, description)
    kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
    if declared.context_parameters or kinds & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}:
        raise UsageError(f"The activity {activity_name!r} takes a ToolContext, *args or **kwargs. Name its parameters.")
    declared.activity, declared.task_queue, declared.heartbeat_timeout = activity_name, task_queue, heartbeat_timeout
    return declared
