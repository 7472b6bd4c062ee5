import asyncio
import time

import pytest

import hardwon
from hardwon.client import erasing
from hardwon.core.payloads import Retention
from hardwon.settings.loading import load_settings
from hardwon.sinks import graph as graph_sink
from hardwon.temporal import lookup
from hardwon.testing import call, error
from hardwon.tools.loading import Toolbox
from hardwon.util.text import iso
from hardwon.worker.services import Services
from hardwon.worker.wiring import open_runtime
from support import journal_files
from support.seeding import seed
from support.served import finish, served, soon

DAY = 86400


def remaining(project):
    rows = project.stack.cypher(
        "MATCH (n {project: $name}) RETURN labels(n)[0] AS label, count(*) AS n", name=project.name
    )
    return {row["label"]: row["n"] for row in rows}


def seed_all_ages(project):
    seed(project, 3, age=100 * DAY)
    seed(project, 600, age=40 * DAY)
    seed(project, 2, age=20 * DAY)
    seed(project, 1, age=200 * DAY, status="running")
    seed(project, 1, age=100 * DAY, owner=f"{project.name}-other")
    project.stack.cypher(
        "MATCH (e:chain_execution {project: $name}) WHERE e.startTime < $old AND e.status <> 'running' WITH e LIMIT 1 "
        "CREATE (:note {about: $name})-[:belongs_to]->(e)",
        name=project.name,
        old=iso(time.time() - 90 * DAY),
    )


def assert_pruned(project, counts):
    assert counts == {"executions": 603, "steps": 1206, "calls": 2412, "failures": 3, "successes": 0, "journals": 603}
    assert remaining(project) == {
        "chain_execution": 3,
        "agent_step": 6,
        "llm_call": 6,
        "tool_call": 6,
        "failure_pattern": 603,
    }
    assert len(list(project.journal.iterdir())) == 3
    assert project.stack.cypher("MATCH (n {project: $name}) RETURN count(n) AS n", name=f"{project.name}-other") == [
        {"n": 8}
    ]
    assert project.stack.cypher("MATCH (n:note {about: $name}) RETURN count(n) AS n", name=project.name) == [{"n": 1}]


def test_cleanup_takes_what_is_old_and_finished_and_ours(project):
    seed_all_ages(project)
    before = remaining(project)
    forecast = project.json("cleanup", "--dry-run")
    assert "failures: 3, approaches: 0, journals: 603" in project.cli("cleanup", "--dry-run").stdout
    assert remaining(project) == before
    assert project.json("cleanup") == forecast
    assert_pruned(project, forecast)


async def test_the_schedule_does_the_same_follows_the_settings_and_stays_paused(project):
    seed_all_ages(project)
    project.configure('[retention]\nexecutions = "1000d"\nfailures = "1000d"')
    project.worker().kill()
    async with await hardwon.connect() as client:
        schedule = client.temporal.get_schedule_handle(f"{project.name}-cleanup")
        await schedule.pause(note="by an operator")
        project.configure('[retention]\nschedule = "30 4 * * *"')
        project.worker()

        async def updated():
            return (await schedule.describe()).schedule.spec.calendars[0].hour[0].start == 4

        async def triggered():
            return (await schedule.describe()).info.recent_actions

        await soon(updated)
        assert (await schedule.describe()).schedule.state.paused
        await schedule.trigger()
        started = (await soon(triggered))[0].action
        assert_pruned(project, await client.temporal.get_workflow_handle(started.workflow_id).result())


async def test_a_foreground_run_creates_the_schedule_but_never_changes_it(project, model):
    model.script(lambda request: "hi")
    project.cli("run", "Hello")
    project.configure('[retention]\nschedule = "30 4 * * *"')
    project.cli("run", "Hello")
    async with await hardwon.connect() as client:
        described = await client.temporal.get_schedule_handle(f"{project.name}-cleanup").describe()
    assert described.schedule.spec.calendars[0].hour[0].start == 3


async def test_a_schedule_with_an_older_and_shorter_retention_deletes_nothing_that_the_settings_keep(project):
    seed_all_ages(project)
    before = remaining(project)
    project.configure('[retention]\nexecutions = "1000d"\nfailures = "1000d"')
    settings = load_settings(project.folder)
    async with (
        served(project, keep_house=True) as client,
        open_runtime(Services(settings), client.temporal, Toolbox()) as runtime,
    ):
        scheduled = [Retention(executions=30 * 86400, failures=90 * 86400), None]
        counts = await client.temporal.execute_workflow(
            "CleanupWorkflow", args=scheduled, id=project.name, task_queue=runtime.housekeeping_queue
        )
    assert not any(counts.values()) and remaining(project) == before


async def test_a_run_under_way_is_neither_pruned_nor_forgotten(project, model):
    release = asyncio.Event()
    wait = hardwon.tool(name="wait")(lambda: release.wait())
    project.configure('[retention]\nexecutions = "0s"\nfailures = "0s"')
    model.script([call("calculator", expression="1/0"), call("wait"), "done"])
    async with served(project, wait) as client:
        handle = await client.start("Wait")
        await soon(lambda: "s0.t1" in journal_files.entries(project.journal / handle.id))
        await graph_sink.project(client.index(), client.journal.run(handle.id), None)
        assert project.nodes("failure_pattern")
        assert not any(vars(await erasing.cleanup(client)).values())
        for attempt in (erasing.forget(client, handle.id), erasing.forget_scope(client, "default")):
            with pytest.raises(hardwon.HardwonError, match=f"hardwon cancel {handle.id}"):
                await attempt
        release.set()
        assert (await handle.result()).answer == "done"


async def test_forget_erases_a_lesson_a_run_with_its_retry_and_a_scope(project, model):
    project.configure("[worker]\nhistory_events = 1")
    model.script(lambda request: error(401) if request.results else call("calculator", expression="1/0"))
    async with served(project) as client:
        odd_id = f"{project.name} o'clock \\"
        erased, kept = await finish(client, id=odd_id), await finish(client)
        scoped = [await finish(client, scope="acme") for _ in range(2)]
        retry = await asyncio.to_thread(project.json, "resume", erased.id, status=1)

        async def gone(run):
            return not await lookup.runs_of(client.temporal, run.workflow_id, run.id)

        async def listed(run):
            return len(await lookup.runs_of(client.temporal, run.workflow_id, run.id)) == 4

        for run in (erased, *scoped):
            await soon(lambda run=run: listed(run))
        assert project.json("forget", retry["id"])["executions"] == 2
        assert project.json("forget", "--scope", "acme")["histories"] == 8
        assert project.json("forget", project.nodes("failure_pattern")[0]["id"])["failures"] == 1
        assert remaining(project) == {
            "chain_execution": 1,
            "agent_step": 1,
            "llm_call": 2,
            "tool_call": 1,
            "failure_pattern": 1,
            "failure_cluster": 1,
        }
        assert [path.name for path in project.journal.iterdir()] == [kept.id]
        for run in (erased, *scoped):
            await soon(lambda run=run: gone(run), timeout=150)
        assert not await gone(kept)
    assert "has no run" in project.cli("forget", "nothing", status=1).stderr
