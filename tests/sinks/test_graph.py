import asyncio
import re

import pytest

import hardwon
from hardwon.core.position import Position
from hardwon.errors import UsageError
from hardwon.learning.index import Index
from hardwon.sinks.graph import project as project_run
from hardwon.testing import call, error, say
from support.served import finish, served

TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")


def edges(project):
    rows = project.stack.cypher(
        "MATCH (a {project: $name})-[r]->(b) RETURN a.id AS a, type(r) AS type, b.id AS b", name=project.name
    )
    return sorted((row["a"], row["type"], row["b"]) for row in rows)


async def test_a_good_and_a_failing_plan_are_whole_when_their_results_return(project, model):
    model.script([call("past_runs", query="auth"), "the spec", "the tasks", "a spec", say(None, refusal="No.")])
    async with served(project) as client:
        good = await finish(client, "implement authentication system", chain="plan")
        bad = await finish(client, "add auth to the admin pages", chain="plan")
    first, second = project.nodes("chain_execution")
    assert re.fullmatch(r"exec-\d{13}-[0-9a-z]{6}", first["id"])
    assert TIME.fullmatch(first["startTime"]) and TIME.fullmatch(first["endTime"])
    wanted = {"id": good.id, "status": "completed", "userRequest": "implement authentication system", "stepCount": 2}
    wanted |= {"inputTokens": 30, "outputTokens": 15, "totalTokens": 45, "duration": good.duration_ms, "chain": "plan"}
    assert wanted.items() <= first.items() and "errorMessage" not in first
    assert (second["status"], second["errorMessage"]) == ("failed", "The model refused: No.")
    assert "ModelRefused" in second["errorStack"]

    columns = ("id", "stepIndex", "agentName", "agentRole", "status", "output", "toolCalls", "inputTokens")
    assert [tuple(step[key] for key in columns) for step in project.nodes("agent_step", executionId=good.id)] == [
        (f"{good.id}-step-0", 0, "Ecko Agent", "Request Optimization", "completed", "the spec", 1, 20),
        (f"{good.id}-step-1", 1, "PM Agent", "Task Breakdown", "completed", "the tasks", 0, 10),
    ]
    assert "the spec" in model.requests[2].last
    (failure,) = project.nodes("failure_pattern")
    wanted = {"executionId": bad.id, "stepIndex": 1, "agentName": "PM Agent", "errorType": "ModelRefused"}
    assert wanted.items() <= failure.items() and failure["taskDescription"] == "add auth to the admin pages"
    assert failure["lessons"].startswith("Failed when: The model refused: No. Context: ")

    step = [f"{good.id}-step-{index}" for index in range(2)]
    assert [edge for edge in edges(project) if edge[0].startswith(good.id)] == [
        (step[0], "belongs_to", good.id),
        (f"{step[0]}-t0", "part_of", step[0]),
        (f"{step[0]}-t0-c0", "part_of", step[0]),
        (f"{step[0]}-t1", "part_of", step[0]),
        (step[1], "belongs_to", good.id),
        (step[1], "follows", step[0]),
        (f"{step[1]}-t0", "part_of", step[1]),
    ]
    assert (failure["id"], "occurred_in", bad.id) in edges(project)


async def test_text_is_cut_at_its_limits_and_stacks_are_whole(project, model):
    @hardwon.tool
    def fail(text: str) -> str:
        raise KeyError("k" * 7000)

    model.script([call("fail", text="t" * 6000), "a" * 6000])
    async with served(project, fail) as client:
        result = await finish(client, "r" * 6000)
    (step,), (failure,) = project.nodes("agent_step"), project.nodes("failure_pattern")
    assert [len(step["input"]), len(step["output"]), len(result.answer)] == [5000, 5000, 6000]
    assert [len(failure["taskDescription"]), len(failure["context"])] == [500, 1000]
    assert "raise KeyError" in failure["errorStack"] and "k" * 7000 in failure["errorStack"]


async def test_repeated_racing_and_late_writes_change_nothing(project, model):
    model.script([call("calculator", expression="1/0"), "done"])
    async with served(project) as client:
        result = await finish(client)
        before = edges(project), project.nodes("chain_execution"), project.nodes("agent_step")
        project.stack.cypher("MATCH (n {project: $name}) DETACH DELETE n", name=project.name)
        run = client.journal.run(result.id)
        await asyncio.gather(*(project_run(Index(client.graph, None), run, None) for _ in range(6)))
        await project_run(Index(client.graph, None), run, [Position("s0.begin")])
    assert (edges(project), project.nodes("chain_execution"), project.nodes("agent_step")) == before
    assert len(before[0]) == 6


async def test_indexes_and_constraints_exist(project):
    async with served(project):
        indexes = {row["name"]: row for row in project.stack.cypher("SHOW INDEXES")}
        unique = {row["labelsOrTypes"][0] for row in project.stack.cypher("SHOW UNIQUENESS CONSTRAINTS")}
    named = [indexes[name]["properties"] for name in ("execution_status", "execution_timestamp", "failure_timestamp")]
    assert named == [["status"], ["startTime"], ["timestamp"]]
    assert unique >= {"chain_execution", "agent_step", "failure_pattern", "llm_call", "tool_call"}


async def test_the_sdk_reads_only_its_own_project(project, model):
    model.script(["one", error(400, "no")])
    foreign = f"exec-1-{project.name[-6:]}"
    project.stack.cypher("CREATE (:chain_execution {id: $id, project: 'other', status: 'completed'})", id=foreign)
    metadata = {"ticket": 4711, "tags": ["a", 1, None], "who": {"name": "Ada"}}
    async with served(project) as client:
        good, bad = await finish(client, metadata=metadata), await finish(client)
        graph = client.graph
        assert [node.id for node in await graph.query_nodes("chain_execution")] == [bad.id, good.id]
        assert [node.id for node in await graph.query_nodes("chain_execution", limit=1)] == [bad.id]
        assert [node.id for node in await graph.query_nodes("chain_execution", {"status": "completed"})] == [good.id]
        (step,) = await graph.query_nodes("agent_step", {"executionId": good.id}, limit=100)
        assert await graph.get_node(step.id) == step and step.properties["output"] == "one"
        assert (await graph.get_node(good.id))["metadata"] == metadata
        assert await graph.get_node(foreign) is None
        with pytest.raises(UsageError, match="Did you mean 'agent_step'"):
            await graph.query_nodes("agent_steps")
        with pytest.raises(UsageError, match="not the name of a property"):
            await graph.query_nodes("agent_step", {"id = 1 OR true //": 1})


def test_a_newer_graph_or_journal_is_refused(project, model, tmp_path):
    model.script(["one"])
    project.cli("run", "Hello")
    project.stack.cypher("MATCH (s:hardwon_schema) SET s.version = s.version + 1")
    try:
        assert "Upgrade hardwon" in project.cli("run", "Hello", status=2).stderr
    finally:
        project.stack.cypher("MATCH (s:hardwon_schema) SET s.version = s.version - 1")
    store = project.write("store/store.json", '{"format": 99, "id": "abc"}').parent
    assert "format 99" in project.cli("run", "Hello", status=2, HARDWON_STORE=str(store)).stderr
    assert len(model.requests) == 1
