"""ChainWorkflow: the Temporal workflow of one run, with its signals and its `progress` query."""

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
from hardwon.workflows import activity_options, budgets, continue_as_new, search_attributes, signals
from hardwon.workflows.local_activities import LocalActivities
from hardwon.workflows.mailbox import Mailbox
from hardwon.workflows.run_context import RunContext, read_memo, upsert_memo
from hardwon.workflows.scheduler import FrameContext
from hardwon.workflows.starting import start_run
from hardwon.workflows.steps import run_root


@workflow.defn(name=payloads.CHAIN_WORKFLOW, failure_exception_types=activity_options.UNDECODABLE)
class ChainWorkflow:
    """Runs a chain. The input is an object with a `request`, or just the request."""

    @workflow.init
    def __init__(self, input: Any = None, carried: RunState | None = None) -> None:
        self._execution = ""
        self._mailbox = Mailbox()
        # The context is built here, because Temporal can deliver a signal before it calls `run`.
        self._context = RunContext(carried, self._mailbox) if carried else None
        self._cancelled = False
        self._status = "running"

    @workflow.run
    async def run(self, input: Any = None, carried: RunState | None = None) -> dict[str, Any]:
        if carried:
            continue_as_new.check_carried_state(carried)
        self._execution = carried.run.execution if carried else _execution_id()
        try:
            result = await self._shield_from_cancellation(self._run_chain(input))
        except ActivityError as error:
            if self._cancelled:
                self._set_status("cancelled")
                raise asyncio.CancelledError from None
            fault = activity_options.fault_of(error)
            if not (fault.type == FailureKind.ANSWERED and isinstance(error.cause, ApplicationError)):
                raise ApplicationError(
                    fault.message, self._unrecorded_result(fault), type=fault.type, non_retryable=True
                ) from None
            # The input answered an open question in its thread. The result is that of the run which asked.
            result = error.cause.details[0]
        if isinstance(result, RunState):
            continue_as_new.hand_over(result)
        self._set_status(result["status"])
        if self._status == "cancelled" and self._cancelled:
            raise asyncio.CancelledError
        if self._status != "completed":
            failure = result["error"] or {"type": FailureKind.CANCELLED, "message": "The run was cancelled."}
            raise ApplicationError(failure["message"], result, type=failure["type"], non_retryable=True)
        return result

    @workflow.query
    def progress(self) -> dict[str, Any]:
        """Return the run's status, its steps under way, its token counts, and what it waits for."""
        run = self._context
        frames = [frame for frame in run.frames.values() if frame.path and frame.plan] if run else []
        steps = [
            {"name": frame.plan.name, "position": frame.path, "turn": frame.loop and frame.loop.turn}
            for frame in frames
            if frame.plan and self._status == "running"
        ]
        asking = [(frame, frame.wait) for frame in run.asking() if frame.wait] if run and not run.halted else []
        tokens = (run.state.input_tokens, run.state.output_tokens) if run else (0, 0)
        return {
            "id": self._execution,
            "status": self._status,
            "step": steps[0]["name"] if steps else None,
            "turn": steps[0]["turn"] if steps else None,
            "steps": steps,
            "usage": {"input_tokens": tokens[0], "output_tokens": tokens[1], "total_tokens": sum(tokens)},
            "waiting": run.waiting() if run else list(read_memo().waiting),
            "approvals": [frame.request for frame, wait in asking if wait.wants == "approval"],
            "waits": [
                {"call": frame.request, "kind": wait.wants, "event": (frame.plan and frame.plan.event) or None}
                for frame, wait in asking
            ],
        }

    @workflow.signal
    def approve(self, answer: Any = None) -> None:
        if isinstance(answer, dict) and "arguments" in answer:
            signals.deliver(self._context, self._mailbox, "approve", answer)
        else:
            signals.decide(self._context, True, answer)

    @workflow.signal
    def reject(self, answer: Any = None) -> None:
        signals.decide(self._context, False, answer)

    @workflow.signal
    def answer(self, answer: Any = None) -> None:
        signals.deliver(self._context, self._mailbox, "answer", answer)

    @workflow.signal
    def resolve(self, answer: Any = None) -> None:
        signals.deliver(self._context, self._mailbox, "resolve", answer)

    @workflow.signal
    def send(self, event: Any = None) -> None:
        signals.deliver(self._context, self._mailbox, "send", event)

    @workflow.signal
    def wake(self, news: Any = None) -> None:
        """Tell the run that its journal has an answer or an event. hardwon's own clients send this."""
        signals.wake(self._context, news)

    async def _run_chain(self, input: Any) -> dict[str, Any] | RunState:
        """Run the chain. Return the run's result, or the state with which to continue as new."""
        is_from_0_1 = not workflow.patched("local-activities")
        # After a crash in a local activity, the run waits for its task timeout. Temporal's default is too long.
        has_short_timeout = workflow.info().task_timeout == payloads.WORKFLOW_TASK_TIMEOUT
        local = LocalActivities(enabled=has_short_timeout and not is_from_0_1)
        if self._context is None:
            upsert_memo(execution=self._execution)
            started = workflow.info().workflow_start_time.timestamp()
            memo = read_memo()
            request = payloads.StartRun(input, self._execution, started, _caller_trace(), memo.digest, memo.version)
            begun = await start_run(request, local, lambda: self._cancelled)
            upsert_memo(project=begun.project, scope=begun.scope, store=begun.run.store)
            search_attributes.show_status(begun, "running")
            self._context = RunContext(begun, self._mailbox)
        run = self._context
        run.local, run.is_from_0_1, run.cancelled = local, is_from_0_1, self._cancelled
        run.start_syncing()
        self._mailbox.open(run.ref)
        # These tasks are stored only so that they are not garbage-collected.
        self._deadline_task = asyncio.create_task(budgets.enforce_deadline(run))
        self._hand_over_task = asyncio.create_task(continue_as_new.leave_slow_calls(run))
        finished = await run_root(FrameContext(run, run.state.root))
        if not finished and not run.halted:
            await continue_as_new.prepare(run.projectors)
            await self._mailbox.drain()
            if not run.halted:
                return run.state

        run.publish_waits()
        await run.finish_interruption()
        cancelled = run.cancelled and not finished
        ending = payloads.EndRun(run.state.run, cancelled, None if cancelled or finished else run.fault)
        result: dict[str, Any] = await local.execute(payloads.END_RUN, ending, dict)
        if not finished:
            run.notify_sinks(None)
        await asyncio.gather(*(projector.finish(local) for projector in run.projectors))
        await self._mailbox.drain()  # a retry of this run gets the events that came last
        return result

    async def _shield_from_cancellation(self, work: Coroutine[Any, Any, Any]) -> dict[str, Any] | RunState:
        """Await the work, or return the run's state once the run can continue as new without waiting for its calls.

        A cancellation interrupts the calls in flight, but the run's end is still recorded.
        """
        task: asyncio.Task[dict[str, Any] | RunState] = asyncio.create_task(work)
        while not task.done():
            if self._context and self._context.can_hand_over:
                return self._context.state
            try:
                await workflow.wait_condition(
                    lambda: task.done() or (self._context is not None and self._context.can_hand_over)
                )
            except asyncio.CancelledError:
                self._cancelled = True
                if self._context:
                    self._context.cancel()
        return task.result()

    def _set_status(self, status: str) -> None:
        self._status = status
        if self._context:
            search_attributes.show_status(self._context.state, status)

    def _unrecorded_result(self, fault: Fault) -> dict[str, Any]:
        """Return the result of a run that has no record, because its input was bad or its journal is gone."""
        self._set_status("failed")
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
    """Return the execution id that hardwon's client put in the memo, or make one if another client started the run.

    hardwon's client chooses the id so that it knows the id without waiting for a worker.
    """
    info = workflow.info()
    chosen = None if info.continued_run_id else read_memo().execution
    if chosen and ids.is_execution_id(chosen):
        return chosen
    return ids.execution_id(info.workflow_start_time.timestamp(), info.original_execution_run_id)


def _caller_trace() -> str | None:
    """Return the caller's trace context: from the memo, or from the header of Temporal's tracing interceptor."""
    found = read_memo().traceparent
    if header := workflow.info().headers.get("_tracer-data"):
        with suppress(Exception):
            found = found or workflow.payload_converter().from_payload(header).get("traceparent")
    return found[:100] if isinstance(found, str) else None
