"""The CLI, --json, the SDK, the dashboard, events, the graph and spans must say the same about one run."""

import asyncio
import re

from hardwon.core.position import Position
from hardwon.testing import call
from support.chains import Gate, chain
from support.dashboard import open_dashboard, outline_rows
from support.served import served, soon

SHAPES = chain(
    ("sum", {"tools": "calculator", "prompt": "Add"}),
    ("each", {"for_each": ["a", "b"], "prompt": "Say {{ item }}"}),
    ("nested", {"chain": "inner"}),
)
INNER = "steps: [{name: pay, tools: [gate], prompt: Pay}]"


def script(request):
    if request.last == "Add":
        return call("calculator", expression="1+1")
    return call("gate", value=1) if request.last == "Pay" else "Done"


async def cli(project, *arguments):
    return (await asyncio.to_thread(project.cli, *arguments)).stdout


async def test_every_interface_gives_the_same_status_order_turns_and_totals(project, model):
    project.write("chains/inner.yaml", INNER)
    model.script(script)
    gate = Gate(open=True, approval=True)
    async with served(project, gate.tool) as client, open_dashboard(client.services) as dashboard:
        handle = await client.start("Go", chain=SHAPES, lessons=False)
        await soon(handle.approvals)
        await soon(lambda: client.list(status="waiting"))

        shown = await asyncio.to_thread(project.json, "show", handle.id)
        (listed,) = await asyncio.to_thread(project.json, "list")
        page = (await dashboard.get(f"/runs/{handle.id}")).text
        assert shown["status"] == listed["status"] == (await client.list())[0].status == "waiting"
        assert (await dashboard.get(f"/runs/{handle.id}/record")).json()["status"] == "waiting"
        assert 'id="status"><span class="badge is-waiting"' in page
        assert 'class="badge is-waiting"' in (await dashboard.get("/")).text
        assert shown["waiting"] == ['approval of s2.s0.t0.c0: gate {"value": 1}']
        statuses = ["completed"] * 4 + ["waiting"] * 2
        assert [step["status"] for step in shown["steps"]] == statuses
        assert [row.status for row in outline_rows(page) if row.kind == "step"] == statuses

        await handle.approve()
        first = await handle.result()
        follow_up = await client.start("Again", continues=first.id, lessons=False)
        await soon(follow_up.approvals)
        await follow_up.approve()
        result = await follow_up.result()
        events = [event async for event in follow_up.events()]

        async def whole_page():
            text = (await dashboard.get(f"/runs/{result.id}?at=s1")).text
            return "data-pending" not in text and text

        page = await soon(whole_page)

    text, shown = await cli(project, "show", result.id), project.json("show", result.id)
    spans = project.json("show", result.id, "--format", "runtree")
    rows = outline_rows(page)
    (execution,) = project.nodes("chain_execution", id=result.id)
    model_calls = [call for step in shown["steps"] for call in step["calls"] if call["kind"] == "model"]
    assert shown["status"] == execution["status"] == events[-1].data["status"] == "completed"
    assert re.match(r".* completed \(", text) and 'id="status"><span class="badge is-completed"' in page

    # Order
    steps = [row for row in rows if row.kind == "step"]
    assert [row.position for row in steps] == ["s0", "s1", "s1.i0", "s1.i1", "s2", "s2.s0"]
    assert [step["id"] for step in shown["steps"]] == [Position(row.position).node_id(result.id) for row in steps]
    names = [row.title for row in steps]
    assert re.findall(r"─ step (.+?)  ", text) == names
    assert [span["extra"]["metadata"]["step"] for span in spans if "step" in span["extra"]["metadata"]] == names

    # Turn numbers: the journal's go on from the first message, and those that people see start again.
    turns = [1, 2, 1, 1, 1, 2]
    assert [call["turn"] for call in model_calls] == turns
    assert [row.title for row in rows if row.kind == "model"] == [f"Turn {n}" for n in turns]
    assert re.findall(r"  turn (\d+)", text) == [str(n) for n in turns]
    nodes = project.nodes("llm_call", executionId=result.id)
    assert {node["id"] for node in nodes} == {
        Position(row.position).node_id(result.id) for row in rows if row.title.startswith("Turn")
    }

    # Totals: six replies of 15 tokens are paid for.
    assert {
        result.usage.total_tokens,
        shown["usage"]["total_tokens"],
        execution["totalTokens"],
        sum(call["usage"]["input_tokens"] + call["usage"]["output_tokens"] for call in model_calls),
        sum(row.tokens for row in rows if row.kind == "model"),
        sum(node["inputTokens"] + node["outputTokens"] for node in nodes),
        sum(span["total_tokens"] or 0 for span in spans),
        sum(event.data["input_tokens"] + event.data["output_tokens"] for event in events if event.type == "model_call"),
    } == {90}
    assert [row.tokens for row in steps] == [30, 30, 15, 15, 30, 30]
    assert re.findall(r"─ step .*, (\d+) tokens", text) == [str(row.tokens) for row in steps]
    cost = re.search(r"step each .* 30 tokens, (\$[\d.]+)", text)[1]
    assert re.search(rf"20 in, 10 out</li>\s*<li>{re.escape(cost)}</li>", page)
