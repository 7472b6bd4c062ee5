import json

import pytest

from hardwon.testing import call, say
from support.project import until
from support.served import finish, served, soon


def is_whole(project, execution):
    counts = [len(project.nodes(label, executionId=execution)) for label in ("agent_step", "llm_call", "tool_call")]
    return project.nodes("chain_execution", id=execution, status="completed") and counts == [1, 2, 1]


@pytest.mark.parametrize("trouble", ["cut", "hang"])
def test_a_run_ends_without_neo4j_and_a_later_worker_records_it(project, model, neo4j_link, trouble):
    getattr(neo4j_link, trouble)()
    model.script([call("calculator", expression="6*7"), "42"])
    done = project.cli("run", "What is 6*7?", "--json")
    result = json.loads(done.stdout)
    assert result["answer"] == "42" and "recorded there later" in done.stderr
    assert project.nodes("chain_execution") == []
    assert [run["id"] for run in project.json("list")] == [result["id"]]
    neo4j_link.restore()
    project.worker()
    until(lambda: is_whole(project, result["id"]))


@pytest.mark.parametrize("trouble", ["cut", "hang"])
async def test_a_worker_rides_out_neo4j_going_away_in_mid_run(project, model, neo4j_link, trouble):
    def fail_now(request):
        getattr(neo4j_link, trouble)()
        return say("42")

    model.script([call("calculator", expression="6*7"), fail_now])
    async with served(project, keep_house=True) as client:
        result = await finish(client)
        assert result.answer == "42" and not is_whole(project, result.id)
        neo4j_link.restore()
        await soon(lambda: is_whole(project, result.id))


async def test_dropped_idle_connections_lose_nothing(project, model, neo4j_link):
    model.script(lambda request: "42" if request.results else call("calculator", expression="6*7"))
    async with served(project) as client:
        await finish(client)
        neo4j_link.cut()
        neo4j_link.restore()
        assert is_whole(project, (await finish(client)).id)


def test_without_a_graph_runs_are_listed_shown_and_pruned_from_the_journal(project, model, neo4j_link):
    neo4j_link.hang()
    project.configure('graph = false\n[retention]\nexecutions = "0s"')
    model.script([call("past_runs", query="x"), "spec", "tasks"])
    result = project.json("run", "Plan it", "--chain", "plan", "--id", project.name, "--meta", "a=b")
    assert model.requests[1].last == "No record of earlier runs is kept."
    assert [run["id"] for run in project.json("list", "--meta", "a=b", "--status", "completed")] == [result["id"]]
    assert project.json("list", "--meta", "a=c") == []
    assert project.json("show", project.name)["answer"] == "tasks"
    assert project.json("cleanup")["journals"] == 1
    assert project.nodes("chain_execution") == []
