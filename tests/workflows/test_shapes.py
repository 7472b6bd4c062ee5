import json

import pytest

from hardwon import Chain, Step, ToolContext, ToolError, UsageError, tool
from hardwon.client import erasing
from hardwon.testing import call, calls, error
from support import journal_files
from support.chains import PARK_OFTEN, Gate, chain, echo, prompts
from support.project import until
from support.served import finish, histories, served, soon


@tool(idempotent=True)
def halve(number: int):
    if number % 2:
        raise ToolError(f"{number} is odd.")
    return {"half": number // 2}


@tool(idempotent=True)
def whose(ctx: ToolContext):
    return [ctx.scope, dict(ctx.inputs)]


async def test_independent_steps_run_at_once_and_the_graph_shows_what_each_waited_for(project, model):
    gate = Gate()
    model.script(echo)
    diamond = chain(
        ("join", {"needs": ["left", "right"], "prompt": "{{ previous }} {{ steps.top.output }}"}),
        ("top", {"needs": []}),
        ("left", {"tool": "gate", "args": {"value": "L"}}),
        ("right", {"needs": "top", "tool": "gate", "args": {"value": "{{ 1 + 1 }}"}}),
        ("last", {"needs": ["join"], "prompt": "{{ previous }}"}),
    )
    async with served(project, gate.tool) as client:
        handle = await client.start("go", chain=diamond)
        await soon(lambda: gate.inside == 2)
        assert {step["name"] for step in (await handle.progress())["steps"]} == {"left", "right"}
        gate.opened.set()
        result = await handle.result()
    assert result.answer == '<<{"left": "L", "right": 2} <go>>>'
    edges = project.stack.cypher(
        "MATCH (a {executionId: $id})-[:follows]->(b) RETURN a.name + '>' + b.name AS edge", id=result.id
    )
    assert {row["edge"] for row in edges} == {"left>top", "right>top", "join>left", "join>right", "last>join"}


async def test_when_chooses_a_branch(project, model):
    model.script(echo)
    branches = chain(
        ("first", {}),
        ("yes", {"when": "inputs.flag", "prompt": "yes after {{ previous }}"}),
        (
            "no",
            {"when": "{{ steps.yes.status == 'skipped' }}", "prompt": "no{{ steps.yes.output }} after {{ previous }}"},
        ),
    )
    async with served(project) as client:
        answers = [(await finish(client, "x", chain=branches, inputs={"flag": flag})).answer for flag in (1, "false")]
        missing = await finish(client, chain=branches)
    assert answers == ["<yes after <x>>", "<no after <x>>"]
    assert missing.error.type == "PromptError" and "nothing is named 'flag'" in missing.error.message
    assert len(project.nodes("agent_step", status="skipped")) == 2


@pytest.mark.parametrize("settings", ["", PARK_OFTEN], ids=["plain", "parking"])
async def test_a_fan_out_keeps_its_order_and_its_concurrency(project, model, settings):
    gate = Gate(open=True)
    project.configure(settings)
    fan = chain(
        (
            "each",
            {"for_each": "range(7)", "concurrency": 3, "when": "item != 4", "prompt": "{{ item }}", "tools": "gate"},
        ),
        ("none", {"for_each": [], "tool": "gate", "args": {"value": 0}}),
        ("all", {"prompt": "{{ steps.each.output }} {{ previous }}"}),
    )
    model.script(lambda r: call("gate", value=r.last) if "tools" in r.body and not r.results else echo(r))
    async with served(project, gate.tool) as client:
        result = await finish(client, chain=fan)
        assert (len(await histories(client, result)) > 5) == bool(settings)
    assert result.answer == '<["<0>", "<1>", "<2>", "<3>", null, "<5>", "<6>"] []>'
    assert set(gate.calls.values()) == {1} and gate.most <= 3 and len(model.requests) == 13
    assert sum(step["inputTokens"] for step in project.nodes("agent_step")) == result.usage.input_tokens == 130
    within = project.stack.cypher("MATCH (s {executionId: $id})-[:within]->(p) RETURN s.id AS id", id=result.id)
    assert {row["id"] for row in within} == {f"{result.id}-step-0-i{n}" for n in range(7)}


async def test_a_fan_out_fails_fast_or_collects_its_errors(project):
    step = {"for_each": "inputs.numbers", "concurrency": 1, "tool": "halve", "args": {"number": "{{ item }}"}}
    async with served(project, halve) as client:
        failed = await finish(client, chain=chain(("each", step)), inputs={"numbers": "[2, 3, 4]"})
        kept = await finish(
            client, chain=chain(("each", step | {"on_error": "collect"})), inputs={"numbers": [2, 3, 4]}
        )
        text = await finish(client, chain=chain(("each", step)), inputs={"numbers": "2, 3"})
    assert (failed.status, failed.error.message) == ("failed", "3 is odd.")
    assert len(project.nodes("tool_call", executionId=failed.id)) == 2
    assert len(project.nodes("failure_pattern", executionId=failed.id)) == 1
    assert kept.output == [{"half": 1}, {"error": {"type": "ToolError", "message": "3 is odd."}}, {"half": 2}]
    assert 'for_each needs a list, and got "2, 3"' in text.error.message


async def test_a_failure_lets_a_sibling_finish_its_call_and_a_retry_repeats_nothing(project, model):
    gate = Gate()
    broken = True

    def script(request):
        if request.messages[1]["content"] == "bad":
            return error(401) if broken and until(lambda: gate.calls) else "mended"
        return "done" if request.results else call("gate", value=1)

    model.script(script)
    project.write("chains/inner.yaml", "steps: [{name: slow, tools: [gate]}]")
    both = chain(
        ("outer", {"for_each": [1], "chain": "inner"}),
        ("bad", {"needs": [], "prompt": "bad"}),
        ("end", {"needs": ["outer", "bad"], "tool": "gate", "args": {"value": "{{ previous | string }}"}}),
    )
    async with served(project, gate.tool) as client:
        handle = await client.start("go", chain=both)

        async def has_failed():
            return "bad" not in [step["name"] for step in (await workflow.query("progress"))["steps"]]

        workflow = client.temporal.get_workflow_handle(handle.workflow_id)
        await soon(lambda: "s1.end" in journal_files.entries(project.journal / handle.id))
        await soon(has_failed)
        gate.opened.set()
        failed = await handle.outcome()
        assert failed.error.type == "BadKey" and len(model.requests) == 2
        assert [step["status"] for step in project.nodes("agent_step", stepIndex=0)] == ["cancelled"] * 3
        broken = False
        retry = await client.temporal.execute_workflow(
            "ChainWorkflow", {"retry": failed.id}, id=f"{project.name}-retry", task_queue=project.name
        )
    assert retry["answer"] == "{'outer': ['done'], 'bad': 'mended'}"
    assert gate.calls[1] == 1 and len(model.requests) == 4


async def test_a_sub_chain_has_its_own_request_inputs_and_scope(project, model):
    project.write(
        "chains/inner.yaml",
        """
        inputs: {number: null, unit: kg}
        steps:
          - {name: try, tools: [halve], prompt: "{{ request }} {{ inputs.number }}"}
          - {name: whose, tool: whose}
        """,
    )
    model.script(lambda request: "ok" if request.results else call("halve", number=3))
    step = {"chain": "inner", "prompt": "Weigh the parcel", "scope": "{{ item }}", "inputs": {"number": "{{ index }}"}}
    async with served(project, halve, whose) as client:
        result = await finish(client, "Secret list", chain=chain(("each", {"for_each": ["a", "b"], **step})))
        assert result.output == [["a", {"number": 0, "unit": "kg"}], ["b", {"number": 1, "unit": "kg"}]]
        failures = project.nodes("failure_pattern")
        assert {(f["scope"], f["taskDescription"]) for f in failures} == {(s, "Weigh the parcel") for s in "ab"}
        assert len((await client.memory.recall("Weigh the parcel", scope="a")).lessons) == 1
        assert (await client.memory.recall("Weigh the parcel")).lessons == []
        blank = await finish(client, chain=chain(("each", {"for_each": [""], **step})))
        assert "its scope is ''" in blank.error.message
        assert "needs the input 'number'" in (await finish(client, chain="inner")).error.message
        await erasing.forget_scope(client, "a")
    assert not (project.journal / result.id).exists() and not project.nodes("chain_execution", id=result.id)


async def test_an_agent_calls_a_chain_as_a_tool_to_a_bounded_depth(project, model):
    project.configure("[worker]\nhistory_events = 50")
    project.write("chains/deeper.yaml", "description: Go on.\nsteps: [{name: dig, tools: [deeper]}]")
    model.script(lambda r: f"({r.last.splitlines()[0]})" if r.results else call("deeper", request=f"{r.last}+"))
    async with served(project) as client:
        result = await finish(client, "{{ x }}", chain="deeper", lessons=False)
    assert result.answer == "(" * 6 + "Error (TooDeep): Chains nest at most 5 deep." + ")" * 6
    assert prompts(model)[:6] == ["{{ x }}" + "+" * n for n in range(6)] and result.usage.total_tokens == 12 * 15
    runs = json.loads(project.cli("show", result.id, "--format", "runtree").stdout)
    assert max(run["dotted_order"].count(".") for run in runs) == 12


async def test_a_model_cannot_set_what_a_called_chains_tools_trust(project, model):
    project.write("chains/helper.yaml", "inputs: {account: none}\nsteps: [{name: whose, tool: whose}]")
    model.script([calls(("helper", {"request": "x", "account": "theirs"}), ("helper", {"acount": 1})), "ok"])
    async with served(project, whose) as client:
        await finish(client, chain=chain(("a", {"tools": "helper"})), inputs={"account": "mine"}, scope="me")
    good, bad = model.requests[-1].results
    assert json.loads(good) == ["me", {"account": "mine"}] and "'acount' was unexpected" in bad


async def test_chains_and_tools_can_be_given_as_objects(project):
    inner = Chain(steps=[Step(name="half", tool=halve, args={"number": "{{ inputs.n }}"})])
    first = Step(name="first", chain=inner, inputs={"n": 8})
    outer = Chain(steps=[first, Step(name="second", needs=[first], chain=inner, inputs={"n": "{{ previous.half }}"})])
    async with served(project, halve) as client:
        assert (await finish(client, chain=outer)).output == {"half": 2}
        with pytest.raises(UsageError, match="Did you mean 'tokens'"):
            await client.start("x", budget={"token": 1})


def test_a_step_whose_outcome_is_unknown_is_repeated_only_with_approval(project):
    project.tools("""
        @tool
        def pay():
            note("pay")
            if not (HERE / "go").exists():
                raise ConnectionResetError("gone")
    """)
    project.write("chains/pay.yaml", "steps: [{name: pay, tool: pay}]")
    first = project.spawn("run", "x", "--chain", "pay")
    until(lambda: "hardwon resolve" in first.stderr)
    project.cli("reject", first.execution())
    assert first.wait() == 1
    project.write("go", "")
    retry = project.spawn("resume", first.execution())
    until(lambda: "may have taken effect" in retry.stderr)
    assert project.ledger() == ["pay"]
    project.cli("approve", retry.execution())
    assert retry.wait() == 0 and project.ledger() == ["pay"] * 2
