"""A key stops working overnight, in the middle of scheduled and batched runs."""

import asyncio
import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import ScheduleBackfill, ScheduleOverlapPolicy

from hardwon.testing import call, error
from support.served import soon
from support.workers import working

TOOLS = """
    @tool
    def file_ticket(ctx: ToolContext):
        note(ctx.idempotency_key)
        return "filed"
"""
SCHEDULE = '[schedules.nightly]\ncron = "* 1-3 29 2 *"\nchain = "triage"\nrequest = "Triage the tickets"\n'


def agent(request):
    """File the ticket, and then answer. The old key is revoked between the two."""
    if not request.results:
        return call("file_ticket")
    return "Filed." if request.headers["authorization"] == "Bearer the-new-key" else error(401, "Incorrect API key.")


@pytest.mark.parametrize("runs", [12, pytest.param(200, marks=[pytest.mark.large, pytest.mark.timeout(900)])])
async def test_one_command_retries_a_night_of_failures_and_redoes_nothing(project, model, receiver, monkeypatch, runs):
    project.tools(TOOLS, SCHEDULE + receiver.settings())
    project.write("chains/triage.yaml", "steps: [{name: sort, tools: [file_ticket]}]")
    project.write("in.csv", "request\n" + "".join(f"Ticket {number}\n" for number in range(runs // 2)))
    batch = ("batch", "in.csv", "--chain", "triage", "--output", "out.jsonl")
    model.script(agent)
    patience = 60 + 2 * runs

    async def listed(client, status, count):
        found = await client.list(status=status, limit=1000)
        return len(found) == count and found

    monkeypatch.setenv("OPENAI_API_KEY", "the-old-key")
    async with working(project) as client:
        dusk = datetime(2024, 2, 29, 1, 0, 30, tzinfo=UTC)
        night = ScheduleBackfill(dusk, dusk + timedelta(minutes=runs // 2), ScheduleOverlapPolicy.ALLOW_ALL)
        await client.temporal.get_schedule_handle(f"{project.name}:nightly").backfill(night)
        await asyncio.to_thread(project.cli, *batch, status=1)
        failed = {run.id for run in await soon(lambda: listed(client, "failed", runs), patience)}
        await soon(lambda: len(receiver.accepted) == runs, patience)
        for id in failed:  # a retry takes over the id of a workflow only if that workflow has closed
            await (await client.get(id)).outcome()
    reported = {(message["data"]["id"], message["data"]["error"]["type"]) for message in receiver.accepted.values()}
    assert reported == {(id, "BadKey") for id in failed}
    assert len(model.requests) == 2 * runs

    retry = ("retry", "--since", "12h", "--error", "BadKey")
    assert {run["id"] for run in project.json(*retry)} == failed
    monkeypatch.setenv("OPENAI_API_KEY", "the-new-key")
    async with working(project) as client:
        completed = await soon(lambda: listed(client, "completed", runs), patience)
        recovered = await client.list(status="recovered", limit=1000)
        assert {run.id for run in recovered} == failed
        assert {run.retried_by for run in recovered} == {run.id for run in completed}
        assert await client.list(status="failed") == []
        assert (await client.schedules())[0].last_run.status == "completed"
        assert await asyncio.to_thread(project.json, *retry) == []
        await asyncio.to_thread(project.cli, *batch)
    rows = [json.loads(line) for line in (project.folder / "out.jsonl").read_text().splitlines()]
    assert [row["answer"] for row in rows] == ["Filed."] * (runs // 2)
    assert Counter(len(request.results) for request in model.requests) == {0: runs, 1: 2 * runs}
    assert len(project.ledger()) == len(set(project.ledger())) == len(receiver.accepted) == runs
