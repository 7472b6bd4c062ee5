"""The scheduler, with scripted activities and no server."""

import asyncio
from collections import defaultdict

import pytest

from hardwon import limits
from hardwon.core import payloads
from hardwon.core.payloads import AgentPlan, ChainPlan, DetachPlan, FanOutPlan, StepPlan, ToolCallResult, ToolPlan, Turn
from hardwon.core.position import ROOT
from hardwon.workflows import signals
from hardwon.workflows.run_context import RunContext
from hardwon.workflows.scheduler import FrameContext
from hardwon.workflows.steps import run_root
from support.workflow_runtime import WorkflowRuntime, through_temporal


class Script:
    """Plays the activities. A step is a tool step unless `plans` says otherwise, and a call waits to be released."""

    def __init__(self, monkeypatch):
        self.runtime = WorkflowRuntime(monkeypatch, self._perform)
        self.plans, self.turns, self.failing, self.asks = {}, [], set(), set()
        self.log, self.calling, self.ends, self.decisions = [], set(), {}, []
        self.holds_calls, self._released = True, defaultdict(asyncio.Event)

    async def start(self, needs, history_events=10_000):
        root = payloads.Frame(ROOT, StepPlan.of("chain", ChainPlan(needs, None)))
        await self.resume(payloads.RunState(payloads.RunRef("e", "s"), root, "p", "scope", [], history_events))

    async def resume(self, state):
        self.runtime.history_length = 0
        self.run = RunContext(through_temporal(state))
        self.task = asyncio.create_task(run_root(FrameContext(self.run, self.run.state.root)))
        await self.release()

    async def release(self, *steps):
        """Let the calls of some steps return, and run the workflow until it can do no more."""
        for step in steps:
            self._released[step].set()
        for _ in range(500):
            await asyncio.sleep(0)

    async def _perform(self, name, request):
        self.log.append((name, getattr(request, "position", None) or (request.frame, request.turn)))
        match name:
            case payloads.BEGIN_STEP:
                plan = StepPlan.of("step", self.plans.get(request.position, ToolPlan()))
                plan.ask_until = self.runtime.now + 60 if request.position in self.asks else None
                return plan
            case payloads.CALL_MODEL:
                return self.turns.pop(0) if len(self.turns) > 1 else self.turns[0]
            case payloads.CALL_TOOL:
                self.calling.add(request.position.frame)
                if self.holds_calls:
                    await self._released[request.position.frame].wait()
                self.calling.discard(request.position.frame)
                return ToolCallResult(digest=1)
            case payloads.DECIDE:
                self.decisions.append(request)
                return bool(request.answer and request.answer.approved)
            case payloads.END_STEP:
                self.ends[request.frame] = request
                return not (request.cancelled or request.fault or request.frame in self.failing)


@pytest.fixture
async def script(monkeypatch):
    script = Script(monkeypatch)
    yield script
    script.run.cancel()
    await script.release()


async def test_a_step_starts_when_all_that_it_needs_have_ended(script):
    await script.start([[], [0], [0], [1, 2]])
    assert script.calling == {"s0"}
    await script.release("s0")
    assert script.calling == {"s1", "s2"}
    await script.release("s2")
    assert script.calling == {"s1"}
    await script.release("s1", "s3")
    assert script.task.result() is True
    assert list(script.ends) == ["s0", "s2", "s1", "s3"]


async def test_after_a_failure_a_call_in_flight_finishes_and_nothing_new_starts(script):
    script.failing = {"s0"}
    await script.start([[], [], [1]])
    await script.release("s0")
    assert script.calling == {"s1"}
    await script.release("s1")
    assert script.task.result() is True
    assert {step: end.cancelled for step, end in script.ends.items()} == {"s0": False, "s1": True}


@pytest.mark.parametrize(("collects", "started"), [(True, {"s0.i1", "s0.i2"}), (False, {"s0.i1"})])
async def test_a_fan_out_keeps_to_its_concurrency_and_stops_at_an_error_unless_it_collects(script, collects, started):
    script.plans, script.failing = {"s0": FanOutPlan(4, 2, False, collects)}, {"s0.i0"}
    await script.start([[]])
    assert script.calling == {"s0.i0", "s0.i1"}
    await script.release("s0.i0")
    assert script.calling == started


async def test_an_item_frees_its_slot_while_it_waits_and_gets_it_back_before_new_items(script):
    script.plans, script.asks = {"s0": FanOutPlan(3, 1, False, False)}, {"s0.i0"}
    await script.start([[]])
    assert script.calling == {"s0.i1"}
    signals.decide(script.run, True, None)
    await script.release()
    assert script.calling == {"s0.i1"}
    await script.release("s0.i1")
    assert script.calling == {"s0.i0"}


async def test_a_request_times_out_and_a_late_signal_does_not_approve_it(script):
    script.asks = {"s0"}
    await script.start([[]])
    script.runtime.now += 61
    signals.decide(script.run, True, "s0")
    await script.release()
    assert [decision.answer for decision in script.decisions] == [None]
    assert [name for name, _ in script.log] == [payloads.BEGIN_STEP, payloads.DECIDE, payloads.END_STEP]


async def test_a_run_at_its_limit_of_frames_still_goes_on(script, monkeypatch):
    monkeypatch.setattr(limits, "FRAMES", 1)
    await script.start([[], []])
    assert script.calling == {"s0"}
    await script.release("s0", "s1")
    assert list(script.ends) == ["s0", "s1"]


async def test_a_cancellation_interrupts_calls_and_ends_no_step(script):
    await script.start([[], []])
    script.run.cancel()
    await script.release()
    assert script.task.result() is False
    assert script.ends == {}


@pytest.mark.parametrize("history_events", [0, 1, 3, 10_000])
async def test_continue_as_new_neither_repeats_nor_skips_an_activity(script, history_events):
    script.holds_calls, script.turns = False, [Turn(calls=2), Turn(), Turn(last=True, answered=True)]
    script.plans = {"s0": AgentPlan(0, 0, 5, 0), "s1": FanOutPlan(3, 2, False, False), "s2": ChainPlan([[], [0]], None)}
    await script.start([[], [], [0, 1]], history_events)
    histories = 1
    while not await script.task:
        histories += 1
        await script.resume(script.run.state)
    assert len(script.log) == len(set(script.log)) == 26
    assert (histories > 1) == (history_events < 26)


@pytest.mark.parametrize(
    ("turn", "fault", "calls"), [(Turn(calls=1), "AgentStuck", 5), (Turn(), "MaxTurnsExceeded", 8)]
)
async def test_an_agent_that_gets_nowhere_is_stopped(script, turn, fault, calls):
    script.holds_calls, script.plans, script.turns = False, {"s0": AgentPlan(0, 0, 8, 0)}, [turn]
    await script.start([[]])
    await script.task
    assert (script.ends["s0"].fault.type, script.ends["s0"].turn + 1) == (fault, calls)


async def test_a_postponed_model_call_waits_for_its_delay_and_says_why(script):
    script.plans = {"s0": AgentPlan(0, 0, 8, 0)}
    script.turns = [Turn(wait="rate limit", delay=30), Turn(last=True, answered=True)]
    await script.start([[]])
    assert (script.run.waiting(), script.ends) == (["rate limit"], {})
    script.runtime.now += 30
    await script.task
    assert (script.run.waiting(), script.ends["s0"].turn) == ([], 0)


@pytest.mark.parametrize(
    "work", [AgentPlan(1, 2, 3, 4), ToolPlan(), FanOutPlan(5, 2, True, False), ChainPlan([[], [0]], None), DetachPlan()]
)
def test_a_plan_reaches_the_workflow_as_it_was_made(work):
    assert through_temporal(StepPlan.of("step", work)).work == work
