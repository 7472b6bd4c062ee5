"""Health checks, the list of live workers, and queued runs."""

import httpx2

import hardwon
from hardwon import limits
from hardwon.worker.health import Health
from support.chains import chain, echo
from support.programs import free_ports
from support.project import until
from support.proxy import Proxy
from support.served import served, soon
from support.workers import working


async def test_a_worker_is_ready_only_while_it_serves_and_temporal_answers(project, neo4j_link, monkeypatch):
    temporal, health = Proxy(project.stack.temporal().address), Health()
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal.address)
    probes = httpx2.AsyncClient(transport=httpx2.ASGITransport(health.app()), base_url="http://localhost")

    async def reports(status, **services):
        reply = await probes.get("/readyz")
        assert (await probes.get("/healthz")).status_code == 200
        return reply.status_code == status and services.items() <= reply.json().items()

    assert await reports(503, worker="starting")
    async with working(project, health):
        await soon(lambda: reports(200, worker="serving", temporal="up", journal="up", neo4j="up"))
        neo4j_link.cut()
        await soon(lambda: reports(200, neo4j="down"))
        temporal.cut()
        await soon(lambda: reports(503, temporal="down"))
        temporal.restore()
        neo4j_link.restore()
        await soon(lambda: reports(200))
    assert await reports(503, worker="stopping")
    temporal.close()


def test_status_names_a_worker_until_it_is_killed(project):
    (port,) = free_ports(1)
    worker = project.worker(HARDWON_HEALTH_PORT=str(port))
    until(lambda: httpx2.get(f"http://127.0.0.1:{port}/readyz", trust_env=False, timeout=30).status_code == 200)
    serving = until(lambda: project.json("status")["workers"]["serving"])
    assert [(entry["pid"], entry["queue"]) for entry in serving] == [(worker.popen.pid, project.name)]
    assert "--health-port" in project.cli("worker", "--health-port", str(port), status=1).stderr
    worker.kill()
    assert f"No worker serves {project.name}" in project.cli("status").stdout


async def test_a_run_is_listed_as_queued_until_a_worker_begins_it(project, model):
    model.script(echo)
    async with await hardwon.connect() as client:
        small = await client.start("Small", scope="acme", metadata={"ticket": 7}, chain=chain(("a", {}), name="triage"))
        large = await client.start("Large " + "x" * limits.INLINE_INPUT)
        for number, given in enumerate(["Plain", {"request": 5, "metadata": [], "chain": 1}]):
            await client.temporal.start_workflow(
                "ChainWorkflow", given, id=f"{project.name}-{number}", task_queue=project.name
            )

        async def all_queued():
            runs = await client.list()
            return len(runs) == 4 and runs

        runs = await soon(all_queued)
        assert {run.status for run in runs} == {"queued"}
        assert sorted(run.request[:5] for run in runs) == ["", "Large", "Plain", "Small"]
        (run,) = await client.list(status="queued", scope="acme", metadata={"ticket": "7"})
        assert (run.id, run.chain) == (small.id, "triage")
        assert await client.list(status="running") == [] and len(await client.list(limit=3)) == 3
    listed = project.cli("list")
    assert f"{large.id}  queued" in listed.stdout and "No worker serves" in listed.stderr

    async with served(project) as client:
        for run in runs:
            await (await client.get(run.workflow_id)).outcome()
        assert [run.status for run in await client.list()] == ["completed"] * 3


async def test_a_queued_run_is_found_though_temporal_does_not_list_it_yet(project, monkeypatch):
    monkeypatch.setattr("hardwon.client.client._LISTING_LAG", 120)
    async with await hardwon.connect() as client:
        listing, lagging = client.temporal.list_workflows, iter(["WorkflowId = 'none'"] * 2)
        monkeypatch.setattr(client.temporal, "list_workflows", lambda query: listing(next(lagging, query)))
        queued = await client.start("Go", id=project.name)
        assert (await client.get(queued.id)).workflow_id == project.name
        await client.temporal.get_workflow_handle(project.name).terminate()
