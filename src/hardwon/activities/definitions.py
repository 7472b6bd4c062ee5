"""The activities as they are registered with Temporal. Each heartbeats, checks its journal, and classifies errors."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, Protocol, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from hardwon.activities import model_calls, reviews, runs, steps, tool_calls, waits
from hardwon.activities.functions.advance import advance
from hardwon.activities.inflight import InFlightCalls, left_to_regular_activity
from hardwon.activities.runtime import CURRENT_RUN, Runtime
from hardwon.core import ids, payloads
from hardwon.core.failures import FailureKind
from hardwon.core.position import Position
from hardwon.erasure import retention
from hardwon.errors import HardwonError, UsageError
from hardwon.graph.connection import GraphUnavailable
from hardwon.journal import interruptions
from hardwon.journal.journal import JournalDamaged, RunErased, RunJournal
from hardwon.journal.stores.base import StoreUnavailable

T = TypeVar("T")

HEARTBEAT = 1.0
"""Seconds between heartbeats. Each heartbeat is a write to Temporal's database, and may bring back a cancellation."""
CALL_HEARTBEAT = 12.0
"""The same for a model call or a tool call."""

log = logging.getLogger("hardwon")


class _AboutRun(Protocol):
    run: payloads.RunRef


class Activities:
    runtime: Runtime

    def __init__(self, runtime: Runtime | None = None) -> None:
        """The plugin passes no runtime and sets one later, as it registers activities before anything is opened."""
        if runtime:
            self.runtime = runtime
        self.flights = InFlightCalls()
        self._logged_sink_errors: dict[str, str] = {}

    def for_chains(self) -> list[Callable[..., Any]]:
        """Return the activities that ChainWorkflow uses."""
        return [
            self.start_run,
            self.begin_step,
            self.advance,
            self.call_model,
            self.call_tool,
            self.judge,
            self.decide,
            self.wait,
            self.deliver,
            self.end_step,
            self.end_run,
            self.interrupt,
            self.sync,
        ]

    def for_housekeeping(self) -> list[Callable[..., Any]]:
        """Return the activities that SyncWorkflow and CleanupWorkflow use."""
        return [self.sync, self.prune]

    @activity.defn(name=payloads.START_RUN)
    async def start_run(self, request: payloads.StartRun) -> payloads.RunState:
        async with self._activity_scope():
            key = f"{request.execution}/start/{request.waiting}"
            return await self._attach_or_do(key, lambda: runs.start(self.runtime, request))

    @activity.defn(name=payloads.BEGIN_STEP)
    async def begin_step(self, request: payloads.PositionRef) -> payloads.StepPlan:
        async with self._open_run(request.run) as run:
            key = request.position.begin.node_id(run.execution)
            return await self._attach_or_do(
                key, lambda: steps.begin(self.runtime, run, request.position), run.execution
            )

    @activity.defn(name=payloads.ADVANCE)
    async def advance(self, request: payloads.Advance) -> payloads.Advanced:
        async with self._open_run(request.run, calling=True) as run:
            key = request.frame.handover(request.number).node_id(run.execution)
            return await self.flights.join(key, lambda: advance(self.runtime, run, request), run.execution)

    @activity.defn(name=payloads.CALL_MODEL)
    async def call_model(self, request: payloads.CallModel) -> payloads.Turn:
        async with self._open_run(request.run, calling=True) as run:
            key = request.frame.model_call(request.turn).node_id(run.execution)
            return await self.flights.join(key, lambda: model_calls.call(self.runtime, run, request), run.execution)

    @activity.defn(name=payloads.CALL_TOOL)
    async def call_tool(self, request: payloads.PositionRef) -> payloads.ToolCallResult:
        async with self._open_run(request.run, calling=True) as run:
            position = request.position
            key = position.node_id(run.execution)
            return await self.flights.join(key, lambda: tool_calls.call(self.runtime, run, position), run.execution)

    @activity.defn(name=payloads.INTERRUPT)
    async def interrupt(self, request: payloads.RunRef) -> None:
        """Stop a run's calls on this worker, and tell the other workers to stop theirs."""
        async with self._open_run(request) as run:
            await asyncio.gather(self.flights.interrupt(run.execution), interruptions.add(run.journal, run.execution))

    @activity.defn(name=payloads.JUDGE)
    async def judge(self, request: payloads.PositionRef) -> payloads.ReviewResult:
        return await self._on_journal(request, lambda run: reviews.judge(run, request.position))

    @activity.defn(name=payloads.DECIDE)
    async def decide(self, request: payloads.Decide) -> bool:
        return await self._on_journal(request, lambda run: waits.decide(run, request))

    @activity.defn(name=payloads.WAIT)
    async def wait(self, request: payloads.PositionRef) -> payloads.WaitResult:
        return await self._on_journal(request, lambda run: steps.wait.check(run, request.position))

    @activity.defn(name=payloads.DELIVER)
    async def deliver(self, request: payloads.Deliver) -> None:
        async with self._open_run(request.run) as run:
            await waits.deliver(run, request.signal)

    @activity.defn(name=payloads.END_STEP)
    async def end_step(self, request: payloads.EndStep) -> bool:
        return await self._on_journal(request, lambda run: steps.end(run, request))

    @activity.defn(name=payloads.END_RUN)
    async def end_run(self, request: payloads.EndRun) -> dict[str, Any]:
        return await self._on_journal(request, lambda run: runs.end(run, request))

    @activity.defn(name=payloads.SYNC)
    async def sync(self, request: payloads.Sync) -> bool:
        """Write positions to a sink, and return False if the sink is down. The workflow decides when to try again."""
        detached = f"{request.run.execution}/sync/{request.sink}"

        async def write_later(run: RunJournal) -> None:
            try:
                await self._project(run, request)
            except Exception:
                log.exception("A write to the %s met an error that hardwon does not expect.", request.sink)

        async def write(run: RunJournal) -> bool:
            await self.flights.finish(detached)  # or that write could come after the run's end, and after its erasure
            return await self._project(run, request)

        if not request.detached:
            return await self._on_journal(request, write)
        async with self._open_run(request.run) as run:
            self.flights.start(detached, lambda: write_later(run))
        return True

    @activity.defn(name=payloads.SEND_ALERT)
    async def send_alert(self, request: payloads.PositionRef) -> None:
        async with self._open_run(request.run) as run:
            assert self.runtime.alerts
            await self.runtime.alerts.send(run, request.position)

    @activity.defn(name=payloads.PRUNE)
    async def prune(self, progress: payloads.Pruning) -> payloads.Pruning:
        """Delete one batch of old records.

        The schedule that started the cleanup may be older than this worker's settings, so the longer retention holds.
        """
        scheduled, own = progress.retention, self.runtime.settings.file.retention
        scheduled.executions = max(scheduled.executions, own.executions)
        scheduled.failures = max(scheduled.failures, own.failures)
        async with self._activity_scope():
            return await retention.batch(self.runtime.journal, self.runtime.index, progress)

    async def _project(self, run: RunJournal, request: payloads.Sync) -> bool:
        projection = self.runtime.projections.get(request.sink)
        if projection is None:
            return False
        try:
            positions = None if request.positions is None else [*map(Position, request.positions)]
            await projection.project(run, positions)
        except (JournalDamaged, RunErased) as error:
            log.warning("%s", error)  # trying again would not help
        except HardwonError as error:
            if self._logged_sink_errors.get(request.sink) != str(error):
                log.warning("%s Runs go on, and are recorded there later.", error)
            self._logged_sink_errors[request.sink] = str(error)
            return False
        self._logged_sink_errors.pop(request.sink, None)
        return True

    async def _on_journal(self, request: _AboutRun, work: Callable[[RunJournal], Coroutine[Any, Any, T]]) -> T:
        """Do an activity's work on its run's journal. No interruption stops this work."""
        async with self._open_run(request.run) as run:
            key = ids.digest(activity.info().activity_type, repr(request))
            return await self._attach_or_do(key, lambda: work(run))

    async def _attach_or_do(
        self, key: str, work: Callable[[], Coroutine[Any, Any, T]], interrupted_with: str | None = None
    ) -> T:
        """Do work that ends with its attempt, except that a regular activity takes over what a local one began."""
        if activity.info().is_local or key in self.flights:
            return await self.flights.join(key, work, interrupted_with)
        return await work()

    @asynccontextmanager
    async def _open_run(self, run: payloads.RunRef, *, calling: bool = False) -> AsyncIterator[RunJournal]:
        """Yield a run's journal within the activity scope. `calling` marks a model call or a tool call."""
        CURRENT_RUN.set(run.execution)
        async with self._activity_scope():
            journal = self.runtime.journal
            if run.store != await journal.identity():
                raise runs.wrong_store(journal, run.execution)
            if calling and self.runtime.closing:
                raise ApplicationError("The run is cancelled.", type=FailureKind.CANCELLED, non_retryable=True)
            if calling and activity.info().is_local and not self._has_room():
                raise left_to_regular_activity()
            yield journal.run(run.execution)

    def _has_room(self) -> bool:
        """Return whether this worker may begin a call that has no activity slot."""
        return len(self.flights) < self.runtime.settings.file.worker.concurrency and not activity.is_worker_shutdown()

    @asynccontextmanager
    async def _activity_scope(self) -> AsyncIterator[None]:
        """Send heartbeats, and turn each error into an ApplicationError that says whether a retry can help."""
        info = activity.info()
        pause = CALL_HEARTBEAT if info.heartbeat_timeout == payloads.CALL_HEARTBEAT_TIMEOUT else HEARTBEAT
        heartbeats = None if info.is_local else asyncio.create_task(_send_heartbeats(pause))
        try:
            yield
        except ApplicationError:
            raise
        except Exception as error:
            if not isinstance(error, HardwonError | RPCError):
                log.exception("An activity met an error that hardwon does not expect.")
            is_bad_input = isinstance(error, UsageError)  # which the caller is told of, so the SDK need not log it
            # The message enters Temporal's history. The error's cause is left out, as it may hold secrets.
            raise ApplicationError(
                self.runtime.journal.scrub.error(str(error)[:4000]),
                type=FailureKind.BAD_INPUT if is_bad_input else type(error).__name__,
                non_retryable=not isinstance(error, StoreUnavailable | GraphUnavailable | RPCError | MemoryError),
                category=ApplicationErrorCategory.BENIGN if is_bad_input else ApplicationErrorCategory.UNSPECIFIED,
            ) from None
        finally:
            if heartbeats:
                heartbeats.cancel()


async def _send_heartbeats(pause: float) -> None:
    while True:
        await asyncio.sleep(pause)
        activity.heartbeat()
