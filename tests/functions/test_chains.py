"""Python chains on a real Temporal: their calls, their place among YAML chains, and their record."""

import asyncio
import json
import threading
from datetime import UTC, datetime

from pydantic import BaseModel

import hardwon
from hardwon import File, StepFailed, ToolContext, ToolError, tool
from hardwon.testing import call
from support.chains import Gate, chain, echo, prompts
from support.dashboard import open_dashboard, outline_rows
from support.files import PNG
from support.served import finish, histories, history_bytes, served, soon


class Invoice(BaseModel):
    supplier: str
    cents: int


@tool(idempotent=True)
def check_totals(draft: Invoice) -> str:
    return "" if draft.cents == 1200 else f"{draft.cents} is not the sum"


@tool
def post(draft: Invoice, ctx: ToolContext) -> Invoice:
    return Invoice(supplier=f"{draft.supplier} in {ctx.scope}", cents=draft.cents)


@tool
def refuse(why: str):
    raise ToolError(why)


@hardwon.chain
async def invoice(run: hardwon.Run, request: str, rounds: int = 3, note: str | None = None) -> Invoice:
    """Extract an invoice."""
    prompt = request
    for _ in range(rounds):
        draft = await run.agent("extract", prompt, output=Invoice, system="Read {{ this }}.")
        if not (problem := await run.tool(check_totals, draft=draft)):
            break
        prompt = f"{request}\nWrong: {problem}"
    try:
        await run.tool(refuse, "closed")
    except StepFailed as failed:
        assert (failed.error.type, failed.error.message) == ("ToolError", "closed")
    posted = await run.tool(post, draft)
    assert isinstance(posted, Invoice)
    return posted


INVOICE = (invoice, check_totals, post, refuse)


def extractor(request):
    return json.dumps({"supplier": "Acme", "cents": 1200 if "Wrong" in request.last else 7})


async def test_a_function_loops_catches_and_is_recorded_as_steps(project, model, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    model.script(extractor)
    async with served(project, *INVOICE, keep_house=True) as client:
        result = await finish(client, "Bill {{ 7 * 7 }}", chain=invoice, scope="shop")
        assert result.error is None
        assert not any(b"is not the sum" in history_bytes(history) for history in await histories(client, result))
        spans = {"function invoice", "invoke_agent extract", "step post"}
        await soon(lambda: spans <= {span.name for span in collector.spans})
        async with open_dashboard(client.services) as dashboard:
            page = await dashboard.get(f"/runs/{result.id}", params={"at": "s0.f2"})
            fork = await dashboard.get(f"/runs/{result.id}/fork", params={"step": "extract#2"})
    assert "extract#2" in [row.title for row in outline_rows(page.text)] and "fork?step=extract%232" in page.text
    assert "Wrong: 7 is not the sum</textarea>" in fork.text
    assert invoice.parse(result) == Invoice(supplier="Acme in shop", cents=1200)
    assert result.usage.total_tokens == 30
    assert prompts(model) == ["Bill {{ 7 * 7 }}", "Bill {{ 7 * 7 }}\nWrong: 7 is not the sum"]
    assert "Read {{ this }}." in model.requests[0].text
    rows = project.stack.cypher(
        "MATCH (s:agent_step {executionId: $id}) RETURN s.name AS name, s.status AS status ORDER BY s.timestamp, s.id",
        id=result.id,
    )
    assert [(row["name"], row["status"]) for row in rows] == [
        ("invoice", "completed"),
        *[("extract", "completed"), ("check_totals", "completed")] * 2,
        ("refuse", "failed"),
        ("post", "completed"),
    ]


async def test_python_and_yaml_call_each_other_as_steps_and_as_tools(project, model):
    project.write("chains/shout.yaml", "steps:\n  - {name: shout, prompt: 'Shout {{ request }} {{ inputs.times }}'}")

    @hardwon.chain
    async def double(run, request, number: int) -> list[int]:
        return [number, await run.tool("calculator", expression=f"{number} * 2")]

    @hardwon.chain
    async def outer(run, request):
        typed = await run.chain(double, "-", number=4)
        shouted = await run.chain("shout", "{{ hi }}", inputs={"times": "{{ 2 }}"})
        return [typed, shouted, await run.agent("delegate", "Delegate", tools=[double], check="Is {{ it }} right?")]

    def script(request):
        if "Is {{ it }} right?" in request.last:
            return '{"reasons": "", "passed": true}'
        if request.last == "Delegate":
            assert request.body["tools"][0]["function"]["parameters"]["properties"]["number"] == {"type": "integer"}
            return call("double", request="-", number=5)
        return echo(request)

    model.script(script)
    async with served(project, double, outer) as client:
        yaml = chain(("first", {"chain": "outer"}), ("second", {"prompt": "{{ steps.first.output[0][0] }}"}))
        result = await finish(client, chain=yaml)
        assert (result.error, result.answer) == (None, "<4>")
        typed, shouted, delegated = (await finish(client, chain="outer", lessons=False)).output
        bad = await finish(client, chain="double", inputs={"number": "many"})
    assert (int(typed[1]), shouted) == (8, "<Shout {{ hi }} {{ 2 }}>")
    assert delegated.startswith("<[5, ") and "10" in delegated
    assert bad.error.type == "BadInput" and "number: Input should be a valid integer" in bad.error.message


async def test_map_keeps_order_and_its_limit_and_a_slow_call_holds_nobody_up(project):
    gate, slow = Gate(open=True), Gate(name="slow")

    @hardwon.chain
    async def fan(run, request):
        waiting = asyncio.create_task(run.tool(slow.tool, value="slow"))
        items = await run.map(lambda n: run.tool(gate.tool, value=n), range(12), concurrency=3)
        await run.tool(gate.tool, value="after")
        return [items, await waiting]

    async with served(project, fan, gate.tool, slow.tool) as client:
        handle = await client.start("Go", chain=fan)
        await soon(lambda: gate.calls["after"])
        slow.opened.set()
        assert (await handle.result()).output == [list(range(12)), "slow"]
    assert gate.most <= 3 and set(gate.calls.values()) == {1}


async def test_the_loser_of_a_race_is_stopped_before_its_next_call(project):
    gate, slow = Gate(open=True), Gate(name="slow")
    steps = [hardwon.Step(name=name, tool="slow", args={"value": name}) for name in ("one", "two")]

    @hardwon.chain
    async def race(run, request):
        loser = asyncio.create_task(run.chain(hardwon.Chain(steps=steps), "-"))
        await run.tool("begun")
        done, _ = await asyncio.wait(
            [loser, asyncio.create_task(run.tool(gate.tool, value="quick"))], return_when=asyncio.FIRST_COMPLETED
        )
        loser.cancel()
        await run.tool(gate.tool, value="after")
        return done.pop().result()

    @tool
    async def begun():
        await soon(lambda: slow.inside)

    async with served(project, race, begun, gate.tool, slow.tool) as client:
        handle = await client.start("Go", chain=race)
        await soon(lambda: gate.calls["after"])
        slow.opened.set()
        assert (await handle.result()).answer == "quick"
    assert slow.calls == {"one": 1}


async def test_files_time_budgets_and_approval(project, model):
    @tool
    def scan(ctx: ToolContext) -> File:
        return File(data=ctx.files[0].data, name="copy.png")

    @tool(approval=True)
    def pay(cents: int):
        return cents

    @hardwon.chain(budget={"tokens": 20})
    async def spend(run, request):
        assert abs((datetime.now(UTC) - run.now()).days) <= 1 and run.scope == "default"
        copy = await run.tool(scan)
        await run.tool(pay, cents=5)
        await run.agent("look", "Look", files=[*run.files, copy])
        while True:
            try:
                await run.agent("again", "Again")
            except StepFailed:
                return "the run's budget cannot be caught"

    model.script(echo)
    async with served(project, spend, scan, pay) as client:
        handle = await client.start("Go", chain=spend, files=[File(data=PNG, name="scan.png")])
        (approval,) = await soon(handle.approvals)
        assert (approval.tool, approval.arguments) == ("pay", {"cents": 5})
        await handle.approve()
        result = await handle.outcome()
    assert result.error.type == "BudgetExceeded"
    assert [len(request.files) for request in model.requests] == [2, 0]


async def test_mistakes_in_a_function_get_clear_errors_and_stall_no_other_run(project, monkeypatch):
    release, blocking = threading.Event(), threading.Event()

    @hardwon.chain
    async def wrong(run, request):
        match request:
            case "sleep":
                try:
                    await asyncio.sleep(1)
                except Exception:
                    return "caught"
            case "thread":
                await asyncio.to_thread(print)
            case "never":
                await asyncio.Event().wait()
            case "tool":
                await run.tool("calculatr", expression="1")
            case "option":
                await run.agent("a", "b", temprature=1)
            case "value":
                await run.tool(refuse, why=object())
            case "direct":
                await run.map(refuse, ["once"])
            case "unawaited":
                return run.agent("a", "b")
            case "timeout":
                await run.wait("paid", "3d")
            case "undeclared":
                await run.agent("a", "b", tools=[echo])
            case "exit":
                raise SystemExit(3)
            case "result":
                return threading.Lock()
            case "block":
                blocking.set()
                release.wait()
            case "spin":
                while True:
                    pass
        return None

    expected = {
        "sleep": ("NotReplayable", "asyncio.sleep"),
        "thread": ("NotReplayable", "Make it a tool"),
        "never": ("NotReplayable", "none of its calls will complete"),
        "tool": ("BadInput", "Did you mean 'calculator'?"),
        "option": ("UsageError", "no option 'temprature'"),
        "value": ("UsageError", "JSON has no object"),
        "direct": ("UsageError", "await run.tool(refuse"),
        "unawaited": ("UsageError", "return await"),
        "timeout": ("UsageError", "timeout=…"),
        "undeclared": ("UsageError", "@hardwon.tool"),
        "exit": ("SystemExit", "3"),
        "result": ("UsageError", "cannot be written as JSON"),
    }
    async with served(project, wrong, refuse) as client:
        try:
            blocked = await client.start("block", chain=wrong)
            await soon(blocking.is_set)
            results = await asyncio.gather(*(finish(client, request, chain=wrong) for request in expected))
        finally:
            release.set()
        await blocked.outcome()
        for result, (kind, words) in zip(results, expected.values(), strict=True):
            assert result.error.type == kind and words in result.error.message, result.error
        monkeypatch.setattr("hardwon.limits.FUNCTION_SECONDS", 0.5)
        assert (await finish(client, "spin", chain=wrong)).error.type == "FunctionBlocked"


async def test_an_agent_of_a_function_learns_from_an_earlier_run(project, model):
    @tool(idempotent=True)
    def status(order: str) -> str:
        if not order.startswith("A-"):
            raise ToolError("No such order. An id starts with A-.")
        return "shipped"

    @hardwon.chain
    async def track(run, request):
        return await run.agent("clerk", request, tools=[status])

    model.script([call("status", order="7"), call("status", order="A-7"), "Shipped", "Shipped"])
    async with served(project, track, status) as client:
        await finish(client, "Where is my order 7?", chain=track, scope="shop")
        given = {"request": "Where is my order 7?", "chain": "track", "scope": "shop"}
        await client.temporal.execute_workflow("ChainWorkflow", given, id=project.name, task_queue=project.name)
    assert "An id starts with A-" in model.requests[-1].text


def test_a_file_in_chains_runs_from_the_command_line_and_shows(project, model):
    project.write("chains/script.py", "raise SystemExit('this file declares no chain, so it is not imported')")
    project.write(
        "chains/greet.py",
        """
        import hardwon

        @hardwon.tool
        def repeat(text: str, times: int) -> str:
            return text * times

        @hardwon.chain
        async def greet(run: hardwon.Run, request: str, times: int = 1) -> str:
            await run.agent("write", request)
            return await run.tool(repeat, await run.agent("write", "again"), times)
        """,
    )
    model.script(echo)
    assert "greet" in project.cli("check").stdout
    result = project.json("run", "Hi", "--chain", "greet", "--input", "times=2")
    assert result["answer"] == "<again><again>"
    shown = project.cli("show", result["id"]).stdout
    assert "write#2" in shown and "repeat" in shown
    project.write(
        "chains/slip.py", "from hardwon import chain as flow\n@flow\nasync def slip(run, request):\n    {}[request]\n"
    )
    assert "name of its function" in project.cli("run", "Hi", "--chain", "chains/slip.py", status=2).stderr
    failed = project.json("run", "Hi", "--chain", "slip", status=1)
    assert 'slip.py", line 4' in project.cli("show", failed["id"]).stdout


def test_a_script_runs_and_evaluates_a_function_with_the_tools_that_it_names(project, model):
    model.script(extractor)
    assert hardwon.run("Bill", chain=invoice, inputs={"rounds": 1}).output["cents"] == 7
    cases = [{"request": "Bill", "expected": "1200"}]
    report = hardwon.evaluate(cases, chains=[invoice], scorer="contains")
    assert report.variants[0].passed == 1
