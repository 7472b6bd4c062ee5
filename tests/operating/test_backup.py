"""Follows docs/backup.md onto a machine that has nothing but the backup and the project's folder."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import hardwon
from hardwon.client import erasing
from hardwon.runner.foreground import Foreground
from hardwon.sinks import graph as graph_sink
from hardwon.testing import call, error
from support.chains import chain
from support.project import Stack
from support.served import finish, soon
from support.workers import working

PAGE = Path(__file__).parents[2] / "docs" / "backup.md"
SECTIONS = dict(re.findall(r"^## (.+)\n\n```bash\n((?:.+\n)+?)```", PAGE.read_text(), re.MULTILINE))
TOOLS = """
    import hardwon

    @tool(idempotent=True)
    def order(id: str):
        if not id.startswith("A-"):
            raise ToolError(f"No order {id}. Ids start with A-.")
        return "shipped"

    @tool(idempotent=True)
    def printer(fault: str):
        raise ToolError({"jammed": "Paper is stuck.", "offline": "No network.", "haunted": "It groans."}[fault])

    @tool
    def charge(who: str):
        note(f"charge {who}")

    @tool(approval=True)
    def ship(who: str):
        note(f"ship {who}")
        return "shipped"

    @hardwon.chain
    async def interview(run, request):
        found, _ = await asyncio.gather(run.agent("look", request, tools=[order]), run.tool(charge, who="interview"))
        return [found, await run.ask("Who is it for?"), await run.wait("paid")]
"""
SELLING = chain(*((name, {"tool": name, "args": {"who": "{{ request }}"}}) for name in ("charge", "ship")))
REQUESTS = ["Where is order 1042?", "Print it: jammed", "Print it: offline", "Print it: haunted", "Write to the bank"]


def agent(request):
    if request.body["model"] == "writer":
        return "Put A- before the number."
    if "A bad key" in request.last:
        return error(401, "Incorrect API key provided.")
    if "printer" in request.tools:
        return "It is broken." if request.results else call("printer", fault=request.last.split()[-1])
    if request.results and request.results[-1] == "shipped":
        return "It has shipped."
    return call("order", id="A-1042" if request.results else "1042")


def graph_of(project):
    """Return the project's nodes with all their properties, the edges between them, and the nodes' vectors."""
    nodes = "MATCH (n {project: $project}) RETURN labels(n) AS labels, properties(n) AS node ORDER BY n.id"
    edges = (
        "MATCH (a {project: $project})-[r]->(b) "
        "RETURN a.id AS source, type(r) AS edge, b.id AS target, properties(r) AS values ORDER BY source, edge, target"
    )
    found = [project.stack.cypher(query, project=project.name) for query in (nodes, edges)]
    vectors = [value for row in found[0] for value in row["node"].pop("embedding", ())]
    return *found, vectors


def assert_same(graph, other):
    assert graph[0] == other[0]
    assert graph[1] == other[1]
    assert graph[2] == pytest.approx(other[2], abs=1e-4)  # a vector's last digits depend on the texts embedded with it


async def memory_of(client):
    scopes = ("acme", None)
    return [await client.memory.recall(request, scope=scope) for request in REQUESTS for scope in scopes]


async def follow(section, project):
    env = project.environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    command = ["sh", "-ec", SECTIONS[section]]
    done = await asyncio.to_thread(subprocess.run, command, cwd=project.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


async def learn_and_teach(client, project):
    """Leave lessons that were cured, reworded, given, taught, edited, retired and erased, feedback, and a retry."""

    def is_reworded():
        return all(node.get("written") for node in project.nodes("failure_cluster"))

    for scope in ("acme", None, "acme"):
        await finish(client, REQUESTS[0], scope=scope, chain=chain(("look", {"tools": ["order"]})))
        await soon(is_reworded)
    for request in REQUESTS[1:4]:
        await finish(client, request, scope="acme", chain=chain(("print", {"tools": ["printer"]})))
    await soon(is_reworded)
    clusters = {cluster.signature: cluster for cluster in await client.memory.failures(scope="acme")}
    await client.memory.add("Be formal with the bank.", request=REQUESTS[4], scope="acme")
    letter = await finish(client, REQUESTS[4], scope="acme", chain=chain(("look", {"tools": ["order"]})))
    await client.feedback(letter.id, 0, comment="Too short.", correction="Dear Sir or Madam")
    await client.memory.edit(clusters["Paper is stuck."].id, "Open the tray first.")
    await client.memory.retire(clusters["No network."].id)
    await erasing.forget(client, clusters["It groans."].examples[0]["id"])
    await finish(client, REQUESTS[1], scope="acme", chain=chain(("print", {"tools": ["printer"]})))
    (retry,) = await client.retry((await finish(client, "A bad key")).id)
    await (await client.get(retry.retried_by)).outcome()


async def pause_a_run(client, who):
    """Serve a run in this process until it asks for approval, and then stop serving it."""
    foreground = Foreground(client.services)
    serving = asyncio.create_task(foreground.run(who, chain=SELLING))
    handle = await client.get(await soon(lambda: foreground.serving))
    await soon(handle.approvals)
    serving.cancel()
    with suppress(asyncio.CancelledError):
        await serving
    return handle


@pytest.fixture
def new_machine(tmp_path):
    stack = Stack(tmp_path / "new-home")
    yield stack
    stack.down()


async def test_a_backup_of_the_journal_restores_the_graph_and_the_unfinished_runs(
    project, model, new_machine, monkeypatch, tmp_path
):
    def use(**variables):
        project.env |= {name: str(value) for name, value in variables.items()}
        for name, value in project.env.items():
            monkeypatch.setenv(name, value)

    use(HARDWON_STORE=tmp_path / "journal")
    project.tools(TOOLS, '[learning]\nwriter = "writer"\n')
    model.script(agent)
    starting = asyncio.create_task(asyncio.to_thread(new_machine.up))
    async with working(project) as client:
        await learn_and_teach(client, project)
        runs = {who: await client.start(who, chain=SELLING) for who in ("waiting", "resumed", "cancelled")}
        runs["paused"] = await pause_a_run(client, "paused")
        interview = await client.start(REQUESTS[0], chain="interview")
        await soon(interview.waits)
        await interview.send("paid", 5)
        for run in (*runs.values(), interview):
            await soon(run.waits)
            await graph_sink.project(client.index(), client.journal.run(run.id), None)  # its own sync may come later
        remembered = await memory_of(client)
    graph = graph_of(project)
    await follow("Back up", project)

    await starting
    project.stack = new_machine
    use(HARDWON_HOME=new_machine.home, HARDWON_STORE=tmp_path / "restored")
    paid = len(model.requests)
    await follow("Restore the journal", project)
    assert graph_of(project) == ([], [], [])
    assert "Wrote 15 runs" in await follow("Neo4j has lost its data", project)
    assert_same(graph_of(project), graph)
    async with await hardwon.connect() as client:
        assert await memory_of(client) == remembered
        lessons = {lesson.lesson for recalled in remembered for lesson in recalled.lessons}
        assert lessons >= {"Put A- before the number.", "Open the tray first.", "Be formal with the bank."}
        await client.rebuild()
        assert_same(graph_of(project), graph)

        assert "Temporal has lost this run" in project.cli("show", runs["cancelled"].id).stdout
        assert (await Foreground(client.services).cancel(runs["cancelled"].id)).status == "cancelled"
        await (await client.get(runs["resumed"].id)).approve()
    async with working(project) as client:
        assert (await Foreground(client.services).resume(runs["resumed"].id)).id == runs["resumed"].id
        assert "Recovered 3 runs" in await follow("Temporal has lost its data", project)
        assert (await client.recover()).runs == []
        for who in ("waiting", "paused"):
            await (await client.get(runs[who].id)).approve()
        assert (await (await client.get(runs["waiting"].id)).result()).id == runs["waiting"].id
        await (interview := await client.get(interview.id)).answer("Ada")
        assert (await interview.result()).output == ["It has shipped.", "Ada", 5]
        (paused,) = await asyncio.to_thread(project.json, "resume")
        assert (paused["id"], paused["status"]) == (runs["paused"].id, "completed")
        await soon(lambda: not project.nodes("chain_execution", status="running"))

        async def is_reconciled():
            return not await client.journal.open_executions()

        await soon(is_reconciled)
    shipped = [f"ship {who}" for who in runs if who != "cancelled"]
    assert sorted(project.ledger()) == sorted([f"charge {who}" for who in (*runs, "interview")] + shipped)
    assert len(model.requests) == paid
