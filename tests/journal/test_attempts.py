"""The attempt protocol, between workers that share a journal in a folder."""

import asyncio
import time

import pytest

from hardwon.core.position import Position
from hardwon.core.records import Attempt, Failure, Text, ToolCall
from hardwon.journal import attempts
from hardwon.journal.attempts import NextAttempt

CALL = Position("s0.t0.c0")
RESULT = ToolCall(time=1, ended=2, call_id="c", name="pay", arguments=Text(), output=Text(head="paid", size=4))


@pytest.fixture
def run(reopen, execution):
    return reopen().run(execution)


def wait(run, owner="second", repeatable=False):
    return asyncio.create_task(attempts.wait_for_result_or_slot(run, CALL, ToolCall, owner, repeatable=repeatable))


async def test_one_of_many_workers_gets_a_slot(reopen, execution):
    claims = [attempts.begin(reopen().run(execution), CALL, NextAttempt(), f"w{n}", 60) for n in range(8)]
    assert sum(claim is not None for claim in await asyncio.gather(*claims)) == 1


async def test_a_worker_waits_for_a_live_attempt_and_gets_its_result(run, reopen, execution):
    async with run.journal.store.presence("first"):
        await attempts.begin(run, CALL, NextAttempt(), "first", 60)
        waiting = wait(reopen().run(execution), repeatable=True)
        assert not (await asyncio.wait([waiting], timeout=0.3))[0]
        await run.put(CALL, RESULT)
        assert await waiting == RESULT


async def test_a_dead_workers_attempt_is_interrupted_and_an_error_is_only_counted(run):
    await attempts.begin(run, CALL, NextAttempt(), "dead", 60)
    await attempts.fail(run, CALL, NextAttempt(), Failure(type="Busy", message="Later."))
    assert await wait(run) == NextAttempt(1, errors=1)
    second = await attempts.begin(run, CALL, NextAttempt(1), "dead", 60)
    assert await wait(run) == NextAttempt(2, errors=1, interrupted=second)
    assert [error is not None for _, error in await attempts.history(run, CALL)] == [True, False]


@pytest.mark.parametrize(("owner", "age"), [("second", 0), ("first", 100)])
async def test_a_live_worker_holds_neither_its_own_old_attempt_nor_one_past_its_timeout(run, owner, age):
    attempt = await run.put(CALL.attempt(0), Attempt(time=time.time() - age, owner=owner, timeout=60))
    async with run.journal.store.presence(owner):
        assert await wait(run) == NextAttempt(1, interrupted=attempt)


async def test_only_a_repeatable_call_is_taken_from_a_silent_worker(run, monkeypatch):
    monkeypatch.setattr("hardwon.journal.stores.folder.SILENCE", -60)
    async with run.journal.store.presence("frozen"):
        attempt = await attempts.begin(run, CALL, NextAttempt(), "frozen", 60)
        assert await wait(run, repeatable=True) == NextAttempt(1, interrupted=attempt)
        waiting = wait(run)
        assert not (await asyncio.wait([waiting], timeout=0.3))[0]
    assert await waiting == NextAttempt(1, interrupted=attempt)
