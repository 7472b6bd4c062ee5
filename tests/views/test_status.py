"""Statuses, decisions and redactions, on a journal that the test writes itself. No server is needed."""

import time

import pytest

from hardwon.core.chain import Chain
from hardwon.core.position import RUN_END, RUN_START, Position
from hardwon.core.records import Ask, Decision, RunEnd, RunStart, StepBegin, Text, ToolCall, Usage
from hardwon.journal.locks import RunLocks
from hardwon.journal.run_tree import read_tree
from hardwon.settings.loading import load_settings
from hardwon.views import listing
from hardwon.worker.services import Services
from support.dashboard import open_dashboard, outline_rows
from support.served import soon

EXECUTION = "exec-1700000000000-abcdef"
STEP, CALL = Position("s0"), Position("s0.t0.c0")
CHAIN = Chain.model_validate({"name": "shop", "steps": [{"name": "pay", "tool": "pay"}]})


def text(value):
    return Text(head=value, size=len(value))


def ask(seconds_left):
    return Ask(time=1, until=time.time() + seconds_left, step="pay", tool="pay", arguments=text("{}"))


@pytest.fixture
def services(offline):
    offline.configure("graph = false")
    return Services(load_settings(offline.folder))


@pytest.fixture
async def run(services):
    journal = services.open_journal()
    await journal.identity()
    await journal.mark_open(EXECUTION)
    run = journal.run(EXECUTION)
    names = {"execution": EXECUTION, "workflow_id": EXECUTION, "temporal": "", "project": "shop", "scope": "default"}
    given = {"request": text("Pay Ada"), "inputs": text("{}"), "metadata": {}, "lessons": False, "chain": CHAIN}
    await run.put(
        RUN_START, RunStart(time=1, approval_timeout=60, protocol=None, models={}, tools={}, **names, **given)
    )
    await run.put(STEP.begin, StepBegin(time=1, step=CHAIN.steps[0], label="pay", scope="default", task=text("{}")))
    return run


@pytest.mark.parametrize(
    ("seconds_left", "paused", "status"),
    [(600, False, "waiting"), (600, True, "waiting"), (-1, False, "running"), (-1, True, "paused")],
)
async def test_an_expired_request_does_not_count_as_waiting(services, run, seconds_left, paused, status):
    await run.put(CALL.ask, ask(seconds_left))
    locks = RunLocks(services.settings)
    if paused:
        with locks.hold(EXECUTION):
            pass

    async def listed(wanted):
        return [found.status for found in await listing.list_runs(None, run.journal, listing.Filters(wanted), locks)]

    assert await listed(None) == await listed("running") == await listed(status) == [status]
    assert await listed("paused") == ([status] if paused else [])
    async with open_dashboard(services) as dashboard:
        assert [row.status for row in outline_rows((await dashboard.get(f"/runs/{EXECUTION}")).text)] == [status] * 2
        record = (await dashboard.get(f"/runs/{EXECUTION}/record")).json()
        assert record["status"] == record["steps"][0]["status"] == status
        assert f"badge is-{status}" in (await dashboard.get(f"/?status={status}")).text


async def test_the_runs_that_a_list_lacks_are_counted(services, run):
    listed = await listing.list_runs(None, run.journal, listing.Filters())
    assert await listing.count_unlisted(run.journal, listed) == 0
    assert await listing.count_unlisted(run.journal, []) == 1


async def test_the_latest_decision_is_shown_for_a_call_that_was_asked_about_twice(services, run):
    await run.put(STEP.decision, Decision(time=1, status="approved", by="Cy"))
    for number, (status, by) in enumerate([("approved", "Ada"), ("rejected", "Bo")]):
        await run.put(CALL.approval_request(number).ask, ask(600))
        await run.put(CALL.approval_request(number).decision, Decision(time=2, status=status, by=by))
    await run.put(CALL, ToolCall(time=2, ended=3, call_id="1", name="pay", arguments=text("{}"), output=text("No")))
    for positions in (None, [CALL]):  # the sinks read only the entries that are new to them
        assert (await read_tree(run, positions)).steps[0].decision(CALL).by == "Bo"
    assert (await read_tree(run)).steps[0].decision(STEP).by == "Cy"
    async with open_dashboard(services) as dashboard:
        assert "Approval: rejected by Bo" in (await dashboard.get(f"/runs/{EXECUTION}?at={CALL}")).text


async def test_the_dashboard_drops_cached_text_when_a_run_is_redacted(services, run):
    await run.put(RUN_END, RunEnd(time=2, status="cancelled", usage=Usage(), steps=0))
    async with open_dashboard(services) as dashboard:

        async def picture():
            page = (await dashboard.get(f"/runs/{EXECUTION}/graph")).text
            return "data-pending" not in page and page

        assert "Pay Ada" in await soon(picture)
        redacted = (await run.start()).model_copy(update={"request": text("Pay someone"), "redactions": 2})
        await run.replace(RUN_START, redacted)
        assert "Pay Ada" not in await soon(picture)
