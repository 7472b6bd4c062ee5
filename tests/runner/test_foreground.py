import json
import signal

import pytest

from hardwon.testing import ScriptedModel, call, calls, error, say
from support.project import until

TOOLS = """
    @tool
    def charge(amount: int, wait: bool = False) -> str:
        note(f"charge {amount}")
        if wait:
            hold()
        return f"charged {amount}"

    @tool(idempotent=True)
    def look(ctx: ToolContext) -> str:
        note(f"look {ctx.idempotency_key}")
        hold()
        return "looked"
"""
HANGS = say("never seen").after(120)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_resume_repeats_only_the_call_that_was_in_flight(project, model, how):
    project.tools(TOOLS)
    project.write("chains/two.yaml", "steps:\n  - {name: a, tools: [charge]}\n  - {name: b, tools: [charge]}")
    model.script([call("charge", amount=1), "first", call("charge", amount=2), HANGS, lambda request: request.last])
    run = project.spawn("run", "Pay", "--chain", "two")
    until(lambda: len(model.requests) == 4)
    run.popen.send_signal(how)
    assert run.wait() == (130 if how == signal.SIGINT else -9)
    assert how == signal.SIGKILL or f"hardwon resume {run.execution()}" in run.stderr
    assert [listed["id"] for listed in project.json("list", "--status", "paused")] == [run.execution()]

    assert project.cli("resume").stdout == "charged 2\n"
    assert project.ledger() == ["charge 1", "charge 2"]
    assert len(model.requests) == 5 and model.requests[4].body == model.requests[3].body
    (execution,) = project.nodes("chain_execution")
    assert (execution["id"], execution["status"], execution["totalTokens"]) == (run.execution(), "completed", 60)
    assert project.json("resume") == []


def test_a_crash_repeats_an_idempotent_tool_with_its_key_and_no_other_tool(project, model):
    project.tools(TOOLS)
    again = calls(("charge", '{"wait": true, "amount": "5"}'), ("charge", {"amount": 6}))
    model.script([calls(("charge", {"amount": 5, "wait": True}), ("look", {})), again, "done"])
    run = project.spawn("run", "Pay")
    until(lambda: len(project.ledger()) == 2)
    run.kill()
    project.write("go", "")
    assert project.json("resume", run.execution())["answer"] == "done"
    unknown, looked, refused, charged = model.requests[2].results
    assert "outcome is unknown" in unknown and "RepeatRefused" in refused
    assert (looked, charged) == ("looked", "charged 6")
    first, second, *looks = sorted(project.ledger())
    assert (first, second) == ("charge 5", "charge 6") and len(looks) == 2 and looks[0] == looks[1]


def test_resume_names_what_differs_and_cancel_needs_none_of_it(project, model):
    project.tools(TOOLS)
    model.script([call("charge", amount=1, wait=True)])
    run = project.spawn("run", "Pay")
    until(project.ledger)
    run.kill()
    (project.folder / "tools.py").unlink()
    project.configure()
    with ScriptedModel() as other:
        message = project.cli("resume", status=2, OPENAI_BASE_URL=other.url).stderr
    assert f"was at {model.url}, and here it is at {other.url}" in message and "tool charge is not defined" in message
    assert "HARDWON_STORE" in project.cli("resume", run.execution(), status=2, HARDWON_STORE="elsewhere").stderr

    assert project.json("cancel", run.execution(), OPENAI_BASE_URL=None)["status"] == "cancelled"
    statuses = [project.nodes(label)[0]["status"] for label in ("chain_execution", "agent_step", "tool_call")]
    assert statuses == ["cancelled", "cancelled", "failed"]
    assert len(model.requests) == 1 and not other.requests and project.nodes("failure_pattern") == []


def test_a_run_that_is_being_served_is_not_taken_over_and_can_be_cancelled(project, model):
    model.script([HANGS])
    run = project.spawn("run", "Wait", "--json")
    until(lambda: model.requests)
    second = project.spawn("resume", run.execution())
    until(lambda: "Another process" in second.stderr)
    assert project.cli("cancel", run.execution()).stdout == f"{run.execution()} cancelled\n"
    assert (run.wait(), second.wait()) == (1, 1)
    assert json.loads(run.stdout)["status"] == "cancelled" and len(model.requests) == 1


def test_a_failed_run_goes_on_from_its_last_good_turn_once(project, model):
    project.tools(TOOLS)
    project.write("chains/two.yaml", "steps:\n  - {name: a}\n  - {name: b, tools: [charge]}")
    model.script(["first", call("charge", amount=1), say(""), error(429, code="insufficient_quota"), "paid"])
    failed = project.json("run", "Pay", "--chain", "two", "--id", project.name, status=1)
    retried = project.json("resume", failed["id"])
    assert (retried["answer"], retried["usage"]["total_tokens"]) == ("paid", 15) and retried["id"] != failed["id"]
    assert model.requests[4].messages == model.requests[2].messages
    assert project.json("resume", failed["id"]) == retried
    assert project.json("run", "Pay", "--chain", "two", "--id", project.name) == retried
    assert project.ledger() == ["charge 1"] and len(model.requests) == 5
    links = project.stack.cypher("MATCH ({id: $id})-[:derived_from]->(e) RETURN e.id AS id", id=retried["id"])
    assert links == [{"id": failed["id"]}]
    assert [node["inputTokens"] for node in project.nodes("llm_call", executionId=retried["id"])] == [0, 0, 10]
    assert project.nodes("failure_pattern", executionId=retried["id"]) == []


def test_a_run_that_used_its_turns_gets_as_many_again(project, model):
    model.script([*(call("calculator", expression=str(n)) for n in range(3)), "done"])
    failed = project.json("run", "Count", "--max-turns", "2", status=1)
    assert project.json("resume", failed["id"])["answer"] == "done"
    assert model.requests[3].results == ["0", "1", "2"]


def test_a_terminated_run_is_retried_without_repeating_its_interrupted_call(project, model):
    project.tools(TOOLS)
    model.script([calls(("charge", {"amount": 5, "wait": True}), ("look", {})), "done"])
    run = project.spawn("run", "Pay")
    until(lambda: len(project.ledger()) == 2)
    run.kill()
    project.write("go", "")
    project.stack.temporal_cli("workflow", "terminate", "--workflow-id", run.execution())
    assert project.json("resume", run.execution())["answer"] == "done"
    assert "outcome is unknown" in model.requests[1].results[0] and model.requests[1].results[1] == "looked"
    assert len(project.ledger()) == 3 and len(set(project.ledger())) == 2
