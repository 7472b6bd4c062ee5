"""ChainWorkflow: a scheduler over the frames of one run."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from hardwon.core import ids, payloads
from hardwon.core.failures import FailureKind
from hardwon.core.payloads import Fault, RunState
from hardwon.workflows import activity_options, approvals, budgets
from hardwon.workflows.run_context import RunContext, read_memo, upsert_memo
from hardwon.workflows.scheduler import FrameContext
from hardwon.workflows.steps import run_chain, run_step


@workflow.defn(name=payloads.CHAIN_WORKFLOW, failure_exception_types=activity_options.UNDECODABLE)
class ChainWorkflow:
    """Runs a chain. The input is an object with a `request`, or just the request."""

    @workflow.init
    def __init__(self, input: Any = None, carried: RunState | None = None) -> None:
        self._execution = ""
        # Signals can come before `run` does.
        self._walk = RunContext(carried) if carried else None
        self._cancelled = False
        self._status = "running"

    @workflow.run
    async def run(self, input: Any = None, carried: RunState | None = None) -> dict[str, Any]:
        if carried and carried.parked_by != workflow.info().continued_run_id:
            message = 'ChainWorkflow takes one input. Give it an object such as {"request": "What is 17*23?"}.'
            raise ApplicationError(message, type=FailureKind.BAD_INPUT, non_retryable=True)
        self._execution = carried.run.execution if carried else _execution_id()
        try:
            result = await self._through_cancellation(self._run(input))
        except ActivityError as error:
            if self._cancelled:
                raise asyncio.CancelledError from None
            fault = activity_options.fault_of(error)
            raise ApplicationError(
                fault.message, self._unrecorded(fault), type=fault.type, non_retryable=True
            ) from None
        if isinstance(result, RunState):
            workflow.continue_as_new(args=[None, result])
        self._status = result["status"]
        if self._status == "cancelled" and self._cancelled:
            raise asyncio.CancelledError
        if self._status != "completed":
            failure = result["error"] or {"type": FailureKind.CANCELLED, "message": "The run was cancelled."}
            raise ApplicationError(failure["message"], result, type=failure["type"], non_retryable=True)
        return result

    @workflow.query
    def progress(self) -> dict[str, Any]:
        walk = self._walk
        frames = [frame for frame in walk.frames.values() if frame.path and frame.plan] if walk else []
        steps = [
            {"name": frame.plan.name, "position": frame.path, "turn": frame.loop and frame.loop.turn}
            for frame in frames
            if frame.plan and self._status == "running"
        ]
        tokens = (walk.state.input_tokens, walk.state.output_tokens) if walk else (0, 0)
        return {
            "id": self._execution,
            "status": self._status,
            "step": steps[0]["name"] if steps else None,
            "turn": steps[0]["turn"] if steps else None,
            "steps": steps,
            "usage": {"input_tokens": tokens[0], "output_tokens": tokens[1], "total_tokens": sum(tokens)},
            "waiting": walk.waiting() if walk else [],
            "approvals": [frame.request for frame in walk.asking()] if walk and not walk.halted else [],
        }

    @workflow.signal
    def approve(self, answer: Any = None) -> None:
        approvals.handle_signal(self._walk, True, answer)

    @workflow.signal
    def reject(self, answer: Any = None) -> None:
        approvals.handle_signal(self._walk, False, answer)

    async def _run(self, input: Any) -> dict[str, Any] | RunState:
        """Return the result, or the state with which to continue as new."""
        if self._walk is None:
            upsert_memo(execution=self._execution)
            started = workflow.info().workflow_start_time.timestamp()
            request = payloads.StartRun(input, self._execution, started, _caller(), read_memo().digest)
            begun = await activity_options.start(payloads.START_RUN, request, RunState)
            upsert_memo(project=begun.project, scope=begun.scope, store=begun.run.store)
            self._walk = RunContext(begun)
        walk = self._walk
        walk.cancelled = self._cancelled
        walk.start_syncing()
        self._clock = asyncio.create_task(budgets.keep_time(walk))
        finished = await run_chain(FrameContext(walk, walk.state.root, None, run_step)) is not None
        if not finished and not walk.halted:
            await asyncio.gather(*(projector.stop() for projector in walk.projectors))
            if not walk.halted:
                walk.state.parked_by = workflow.info().run_id
                return walk.state

        walk.publish()
        cancelled = walk.cancelled and not finished
        ending = payloads.EndRun(walk.state.run, cancelled, None if cancelled or finished else walk.fault)
        result: dict[str, Any] = await activity_options.start(payloads.END_RUN, ending, dict)
        if not finished:
            walk.wrote(None)
        await asyncio.gather(*(projector.finish() for projector in walk.projectors))
        return result

    async def _through_cancellation(self, work: Coroutine[Any, Any, Any]) -> dict[str, Any] | RunState:
        """A cancellation stops the calls under way, but not the writing of the record."""
        task: asyncio.Task[dict[str, Any] | RunState] = asyncio.create_task(work)
        while not task.done():
            try:
                await workflow.wait_condition(task.done)
            except asyncio.CancelledError:
                self._cancelled = True
                if self._walk:
                    self._walk.cancel()
        return task.result()

    def _unrecorded(self, fault: Fault) -> dict[str, Any]:
        """The result of a run that has no record: its input was bad, or its journal is gone."""
        self._status = "failed"
        return {
            "id": self._execution,
            "workflow_id": workflow.info().workflow_id,
            "status": "failed",
            "answer": None,
            "error": {"type": fault.type, "message": fault.message},
            "usage": self.progress()["usage"],
            "duration_ms": 0,
        }


def _execution_id() -> str:
    """Our client chooses the id, so that it knows it at once. For any other client it is made here."""
    info = workflow.info()
    chosen = None if info.continued_run_id else read_memo().execution
    if chosen and ids.is_execution_id(chosen):
        return chosen
    return ids.execution_id(info.workflow_start_time.timestamp(), info.original_execution_run_id)


def _caller() -> str | None:
    """Return the trace context that our client put in the memo, or Temporal's tracing interceptor in a header."""
    found = read_memo().traceparent
    if header := workflow.info().headers.get("_tracer-data"):
        with suppress(Exception):
            found = found or workflow.payload_converter().from_payload(header).get("traceparent")
    return found[:100] if isinstance(found, str) else None
