"""Execution: one live coroutine of a chain's function, which is moved forward one handover at a time.

A call is first *asked*. A handover then *starts* it under a number, and a later handover gives the function its
result. A replay binds each recorded call to the oldest asked call with the same digest, so a call never gets the result
of a different one. The methods that run the user's code may block, and must be called in a thread.
"""

from __future__ import annotations

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from itertools import islice
from typing import Any
from uuid import UUID

from hardwon import limits
from hardwon.core import ids
from hardwon.core.failures import FailureKind
from hardwon.core.files import File
from hardwon.core.records import Failure, Handover, StartedCall
from hardwon.errors import UsageError
from hardwon.functions import values
from hardwon.functions.calls import Call, ChainChanged, StepFailed, WaitTimedOut
from hardwon.functions.definition import ChainFunction
from hardwon.functions.event_loop import ReplayLoop
from hardwon.functions.run import Run
from hardwon.functions.values import CallResult
from hardwon.tools.definition import IN_CHAIN_FUNCTION


@dataclass(frozen=True)
class FunctionInput:
    """What a chain's function is called with."""

    request: str
    inputs: Mapping[str, Any]
    scope: str
    files: Sequence[File]


@dataclass(eq=False)
class AskedCall:
    """A call that the function has made, with the future that it awaits."""

    call: Call
    future: asyncio.Future[CallResult]
    follows: int | None
    """The call whose result the function had last received when it made this one."""


@dataclass(frozen=True)
class OpenCall:
    """A call that was started, and whose result the function has not received."""

    label: str
    recorded: StartedCall
    asked: AskedCall | None
    """None if the function's present code does not make this call."""
    instead: str = ""
    """What the present code does in its place."""

    @property
    def event(self) -> str | None:
        """The name of the event that the call waits for, if it is such a wait."""
        return self.asked.call.step.wait if self.asked else None

    @property
    def is_cancelled(self) -> bool:
        return self.asked is None or self.asked.future.cancelled()


class Execution:
    """A running chain function, with the calls that it has asked for and those that have been started."""

    def __init__(self, function: ChainFunction[..., Any], given: FunctionInput) -> None:
        self.function = function
        self.size = len(given.request) + sum(len(file.data) for file in given.files)
        self.handovers = 0
        """How many handovers the function has gone through."""
        self.started = 0
        """How many calls have been started, which is the number of the next."""
        self.open: dict[int, OpenCall] = {}
        self.result: CallResult | None = None
        """What the function returned or raised, once it has."""
        self.failed_by_call = False
        """Whether the function failed because it did not catch the failure of one of its calls."""
        self.discarded_waits: dict[int, str] = {}
        """The waits of the last handover whose results the function did not take, each with its event's name."""
        self.progress = 0
        """A count that rises whenever the user's code makes a call or gives control back."""
        self._given = given
        self._loop = ReplayLoop()
        self._main: asyncio.Task[Any] | None = None
        self._asked: OrderedDict[AskedCall, None] = OrderedDict()
        self._asked_by_digest: dict[str, OrderedDict[AskedCall, None]] = {}
        self._names: Counter[str] = Counter()
        self._last_received: int | None = None
        self._held_waits: list[asyncio.Future[None]] = []
        """New waits that are held back until it is known whether a cancelled wait took their event."""
        self._seed = ""
        self._uuids = 0

    # What `Run` uses.

    @property
    def now(self) -> float:
        return self._loop.now

    def next_uuid(self) -> UUID:
        self._uuids += 1
        return UUID(ids.digest(self._seed, self._uuids), version=4)

    async def make(self, call: Call) -> CallResult:
        """Ask for a call, and return its result. Raises StepFailed."""
        if self._loop.closing:
            await self._loop.create_future()  # an exception would make a loop with a bare `except` spin for ever
        if asyncio.get_running_loop() is not self._loop:  # type: ignore[comparison-overlap]
            raise UsageError("A run's calls can be made only by its chain's function, and not by a tool or a thread.")
        if self.started + len(self._asked) >= limits.FUNCTION_CALLS:
            raise UsageError(f"A function may make {limits.FUNCTION_CALLS:,} calls. Move some to a sub-chain.")
        if call.step.wait:
            await self._after_cancelled_waits(call.step.wait)
        self.progress += 1
        asked = AskedCall(call, self._loop.create_future(), self._last_received)
        self._asked[asked] = self._asked_by_digest.setdefault(call.digest, OrderedDict())[asked] = None
        try:
            return await asked.future
        finally:
            self._forget(asked)

    async def _after_cancelled_waits(self, event: str) -> None:
        """Wait until the cancelled waits for an event have ended, as one may give back an older event."""
        while any(call.event == event and call.is_cancelled for call in self.open.values()):
            self._held_waits.append(held := self._loop.create_future())
            await held

    # What the activity uses.

    @property
    def is_over(self) -> bool:
        """Whether the function has ended, and none of its waits can still have an event to give back."""
        return self.result is not None and not any(call.event for call in self.open.values())

    def receive(self, handover: Handover, results: Mapping[int, CallResult]) -> None:
        """Give the function a handover's results one by one, and run it until it waits. This runs user code."""
        self._loop.now, self.discarded_waits = handover.now, {}
        if not self.handovers:
            self._seed = handover.seed
            self._start()
            self._run_until_idle()
        for number in handover.withdrawn:
            if self.open.pop(number).asked:
                raise self._changed("it makes a call that an earlier version of it had replaced")
        for number in handover.received:
            self.require_unchanged(number)
            self._resolve(number, results[number])
            self._last_received = number
            self._run_until_idle()

    def next_calls(self) -> list[StartedCall]:
        """Return the oldest asked calls for which there is room. Raises NotReplayable if nothing can ever happen."""
        if self.result:
            return []
        if not (self._asked or self.open):
            raise self._loop.refuse("something that none of its calls will complete")
        room = limits.OPEN_CALLS - len(self.open)
        return [StartedCall(what=asked.call.what, digest=asked.call.digest) for asked in islice(self._asked, room)]

    def start_calls(self, handover: Handover) -> None:
        """Give the calls that a handover started their numbers. This completes the handover."""
        found = [self._take(recorded.digest) for recorded in handover.started]
        for recorded, asked in zip(handover.started, found, strict=True):
            self._names[recorded.name] += 1
            repeat = self._names[recorded.name]
            label = recorded.name if repeat == 1 else f"{recorded.name}#{repeat}"
            self.open[self.started] = OpenCall(label, recorded, asked, "" if asked else self._instead_of(recorded))
            self.started += 1
        self.handovers += 1

    def require_unchanged(self, number: int) -> None:
        """Raise ChainChanged if the function's present code does not make this open call."""
        if (call := self.open[number]).asked is None:
            raise self._changed(f"call {number + 1} ({call.label}) was {call.recorded.what}, and now {call.instead}")

    def cancelled(self) -> list[int]:
        """Return the open calls whose results the function no longer waits for."""
        return [n for n, call in self.open.items() if self.result or call.is_cancelled]

    def stop(self) -> None:
        """Run no more of the user's code. It may be called from any thread."""
        self._loop.stopped = True

    def close(self) -> None:
        """Unwind the coroutine, whose further calls are not made. This runs user code."""
        self._loop.close()

    def _start(self) -> None:
        given = self._given
        try:
            inputs = self.function.check_inputs(given.inputs)
        except Exception as error:
            self.result = CallResult(failure=Failure(type=FailureKind.BAD_INPUT, message=str(error), teaches=False))
        else:
            run, context = Run(self, given.scope, given.files), copy_context()
            context.run(IN_CHAIN_FUNCTION.set, True)
            self._main = self._loop.create_task(self.function.function(run, given.request, **inputs), context=context)

    def _resolve(self, number: int, result: CallResult) -> None:
        call = self.open.pop(number)
        assert call.asked
        if self.result or call.is_cancelled:
            if call.event:
                self.discarded_waits[number] = call.event
            for held in self._held_waits:
                if not held.cancelled():
                    held.set_result(None)
            self._held_waits.clear()
        elif result.failure:
            kind = WaitTimedOut if result.failure.type == FailureKind.WAIT_TIMED_OUT else StepFailed
            call.asked.future.set_exception(kind(call.label, result.failure))
        else:
            call.asked.future.set_result(result)

    def _run_until_idle(self) -> None:
        if self.result is None:
            self._loop.run_until_idle()
        if self.result is None and self._main and self._main.done():
            self.result = self._result_of(self._main)
        self.progress += 1
        if self._loop.violation:
            raise self._loop.violation

    def _result_of(self, main: asyncio.Task[Any]) -> CallResult:
        try:
            return values.write(main.result())
        except BaseException as raised:
            error = raised
        while isinstance(error, BaseExceptionGroup):  # from a TaskGroup, where the first error cancelled the rest
            error = error.exceptions[0]
        if isinstance(error, StepFailed):
            self.failed_by_call = True
            return CallResult(failure=error.failure)
        if isinstance(error, RuntimeError) and any(sign in str(error) for sign in ("different loop", "bad yield")):
            self._loop.refuse("something of another event loop")
        return CallResult(failure=Failure.of(error, teaches=False))

    def _take(self, digest: str) -> AskedCall | None:
        if asked := next(iter(self._asked_by_digest.get(digest, ())), None):
            self._forget(asked)
        return asked

    def _forget(self, asked: AskedCall) -> None:
        if asked in self._asked:
            alike = self._asked_by_digest[asked.call.digest]
            del self._asked[asked], alike[asked]
            if not alike:
                del self._asked_by_digest[asked.call.digest]

    def _instead_of(self, recorded: StartedCall) -> str:
        if self.result:
            failure = self.result.failure
            return f"the function raises {failure.type} before it" if failure else "the function returns before it"
        asked = [each.call.what for each in islice(self._asked, limits.OPEN_CALLS)]
        if recorded.what in asked:
            return f"it is {recorded.what} with other arguments"
        return f"it is {asked[0]}" if asked else "the function makes no call there"

    def _changed(self, how: str) -> ChainChanged:
        return ChainChanged(
            f"The chain {self.function.name} no longer makes the calls in this run's journal: {how}. "
            "Put the earlier code back and resume the run, or fork the run at that call. If the code is the same, "
            "it reads a clock, a random number or the outside world: use run.now, run.uuid or a tool for that."
        )
