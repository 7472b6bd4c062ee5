"""Record the histories that tests/durability/test_replay.py replays: `make histories NAME=prefix`.

Names of groups after the prefix record only those groups.
"""

import asyncio
import base64
import contextlib
import json
import os
import re
import sys
from pathlib import Path

from temporalio import activity
from temporalio.worker import Worker

import hardwon
from hardwon.core import payloads, queues
from hardwon.core.payloads import Retention
from hardwon.testing import ScriptedModel, call, calls, error, say
from support.project import scratch_project
from support.proxy import Proxy
from support.releases.machine import check_anonymous
from support.served import finish, histories, soon
from support.webhook import SECRET, Receiver

FOLDER = Path(__file__).parents[1] / "durability" / "histories"
MACHINE = ("identity", "stackTrace", "workerVersion")
TOOLS = """
import hardwon
from temporalio import activity


@tool
def slow(until: str):
    hold(until)


@activity.defn
async def charge_card(cents: int) -> str: ...


card = hardwon.activity_tool(charge_card, task_queue="billing")


@hardwon.chain
async def both(run: hardwon.Run, request: str) -> list:
    found = await asyncio.gather(run.tool("calculator", expression="1"), run.agent("write", request))
    race = [asyncio.create_task(call) for call in (run.wait("never"), run.sleep(1))]
    await asyncio.wait(race, return_when=asyncio.FIRST_COMPLETED)
    return found
"""


def anonymous(value):
    if isinstance(value, dict):
        return {key: anonymous(item) for key, item in value.items() if key not in MACHINE}
    if isinstance(value, list):
        return [anonymous(item) for item in value]
    return re.sub(r"^\d+@.*(-\w{32})$", r"worker\1", value) if isinstance(value, str) else value  # a sticky queue


def evaluate():
    return hardwon.evaluate([{"request": "Go"}] * 20, scorer="completes")


def save(name, history):
    text = json.dumps(anonymous(history.to_json_dict()), separators=(",", ":"))
    decoded = map(base64.b64decode, re.findall(r'"data":"([^"]*)"', text))
    check_anonymous(name, b"\n".join([text.encode(), *decoded]))
    with (FOLDER / f"{name}.json").open("x") as file:
        file.write(text + "\n")


async def save_run(client, name, result):
    for number, history in enumerate(await histories(client, result)):
        save(f"{name}-{number}", history)


async def record_basics(project, model, prefix):
    async def keep(name, result):
        await save_run(client, f"{prefix}-{name}", result)

    server = project.stack.neo4j()
    proxy = Proxy(server.uri)
    project.configure("[worker]\nhistory_events = 80")
    collector = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_METRICS_EXPORTER": "none"}
    project.worker(NEO4J_URI=f"bolt://{proxy.address}", NEO4J_PASSWORD=server.password, **collector)
    async with await hardwon.connect(project.folder) as client:
        both = calls(("past_runs", {"query": "a"}), ("unknown", {}))
        model.script([both, error(503), say(""), "spec", *(call("past_runs", query=str(n)) for n in range(3)), "tasks"])
        await keep("plan", await finish(client, chain="plan"))
        model.script(lambda request: call("calculator", expression="1"))
        await keep("stuck", await finish(client))
        await keep("out-of-turns", failed := await finish(client, max_turns=1))
        await keep("bad-input", await finish(client, chain="nothing"))
        model.script(["done"])
        await client.temporal.execute_workflow(
            "ChainWorkflow", {"retry": failed.id}, id="retry", task_queue=project.name
        )
        await keep("retry", await client.get("retry"))

        model.script(lambda request: '{"passed": true, "reasons": ""}' if "Is it a number?" in request.last else "1")
        steps = [
            {
                "name": "each",
                "for_each": "[1, 2, 3]",
                "concurrency": 2,
                "tool": "calculator",
                "args": {"expression": "1"},
            },
            {"name": "skipped", "needs": [], "when": "false"},
            {"name": "reviewed", "needs": [], "check": "Is it a number?"},
            {"name": "approved", "needs": ["each", "reviewed"], "approval": True, "chain": "agent"},
        ]
        handle = await client.start("Shapes", chain={"steps": steps, "budget": {"tokens": 100_000, "time": "1h"}})
        await soon(handle.approvals)
        await handle.approve(by="test")
        await handle.result()
        await keep("shapes", await handle.outcome())

        model.requests.clear()
        model.script([say("never").after(60)])
        handle = await client.start("Wait")
        await soon(lambda: model.requests)
        await handle.cancel()
        await keep("cancelled", await handle.outcome())

        proxy.cut()
        model.script(["done"])
        await keep("graph-away", late := await finish(client))
        proxy.restore()
        sync = client.temporal.get_workflow_handle(queues.sync_workflow(late.id, "graph"))
        await sync.result()
        save(f"{prefix}-late-sync", await sync.fetch_history())
        model.script(lambda request: "done")
        report = await asyncio.to_thread(evaluate)
        await keep("eval", hardwon.Result(report.id, report.id, report.status))
        arguments, queue = [Retention(0, 0), None], (await sync.describe()).task_queue
        cleanup = await client.temporal.start_workflow(
            "CleanupWorkflow", args=arguments, id="cleanup", task_queue=queue
        )
        await cleanup.result()
        save(f"{prefix}-cleanup", await cleanup.fetch_history())


async def record_branches(project, model, prefix):
    async def keep(name, handle, error=None):
        result = await handle.outcome()
        assert (result.error and result.error.type) == error, result.summary
        await save_run(client, f"{prefix}-{name}", result)

    async def start(step, **options):
        return await client.start("Go", chain={"steps": [{"name": "only", **step}]}, lessons=False, **options)

    async def answered(handle, *answers):
        for answer in answers:
            (asked,) = await soon(handle.approvals)
            await getattr(handle, answer)(asked.call, by="test")
        return handle

    project.tools("@tool(approval=True)\ndef refund(cents: int):\n    return 'refunded'")
    project.write("chains/helper.yaml", "steps: [{name: help}]")
    project.worker()
    async with await hardwon.connect(project.folder) as client:
        await keep("rejected", await answered(await start({"approval": True}), "reject"), "ApprovalRejected")
        await keep("approval-timeout", await start({"approval": True, "approval_timeout": "1s"}), "ApprovalTimedOut")
        model.script([call("refund", cents=1), call("refund", cents=2), "done"])
        await keep("tool-approval", await answered(await start({"tools": ["refund"]}), "approve", "reject"))
        await keep(
            "tool-step-approval", await answered(await start({"tool": "refund", "args": {"cents": 3}}), "approve")
        )
        model.script([call("helper", request="Help"), "helped", "done"])
        await keep("chain-as-tool", await start({"tools": ["helper"]}))

        model.script(["helped"])
        await keep("detach", parent := await start({"chain": "helper", "detach": True}))
        await keep("detached", await client.get((await parent.result()).output["id"]))

        sent_back = '{"passed": false, "reasons": "Use digits."}'
        model.script(["one", sent_back, "1", '{"passed": true, "reasons": ""}'])
        await keep("sent-back", await start({"check": "Is it a number?"}))
        model.script(["one", sent_back])
        await keep("out-of-rounds", await start({"check": {"prompt": "A number?", "max_rounds": 1}}), "ReviewRejected")

        model.script([call("calculator", expression="1")])
        await keep("over-tokens", await start({"tools": ["calculator"]}, budget={"tokens": 10}), "BudgetExceeded")
        model.script([say("never").after(60)])
        await keep("over-time", await start({}, budget={"time": "3s"}), "BudgetExceeded")


@activity.defn
async def charge_card(cents: int) -> str:
    return "charged"


async def scheduled(workflow, name):
    """Return how many regular activities of one name a workflow's history has."""
    events = (event.activity_task_scheduled_event_attributes for event in (await workflow.fetch_history()).events)
    return sum(event.activity_type.name == name for event in events)


async def record_features(project, model, prefix):
    """Record Python chains, waits, threads, slow calls, users' activities, alerts and a plain client's run."""

    async def keep(name, handle):
        await save_run(client, f"{prefix}-{name}", await handle.result())

    async def keep_workflow(name, id):
        await (workflow := client.temporal.get_workflow_handle(id)).result()
        save(f"{prefix}-{name}", await workflow.fetch_history())

    async def start(*steps, **options):
        named = [{"name": f"step{number}", **step} for number, step in enumerate(steps)]
        return await client.start("Go", chain={"steps": named}, lessons=False, **options)

    async def continued_as_new(handle):
        described = await client.temporal.get_workflow_handle(handle.workflow_id).describe()
        return described.run_id != described.raw_info.first_run_id

    receiver = Receiver()
    project.tools(TOOLS, receiver.settings())
    worker = project.worker(HOOK_SIGNER=SECRET)
    model.script(lambda request: "done")
    async with await hardwon.connect(project.folder) as client:
        await keep("function", await client.start("Go", chain="both", lessons=False))

        handle = await start({"wait": "paid", "timeout": "1h"})
        await soon(lambda: receiver.about(handle.id))
        await keep_workflow("alert", f"{handle.id}-alert-s0.ask")
        await handle.send("paid", 7, by="test")
        await keep("event", handle)

        handle = await start({"ask": "How many?", "output_schema": {"type": "integer"}})
        await soon(lambda: receiver.about(handle.id))
        await handle.answer(3, by="test")
        await keep("question", handle)

        first = await start({"approval": True}, thread="chat")
        await soon(first.approvals)
        second = await client.start("Go on", thread="chat", chain="agent")
        await soon(lambda: scheduled(client.temporal.get_workflow_handle(second.workflow_id), payloads.START_RUN))
        await first.approve(by="test")
        await keep("queued-message", second)

        handle = await start({"tool": "slow", "args": {"until": "regular"}})
        await soon(lambda: scheduled(client.temporal.get_workflow_handle(handle.workflow_id), payloads.CALL_TOOL))
        project.write("regular", "")
        await keep("slow-tool", handle)

        async with Worker(client.temporal, task_queue="billing", activities=[charge_card]):
            await keep("activity-tool", handle := await start({"tool": "charge_card", "args": {"cents": 5}}))
        await keep_workflow("activity", queues.activity_workflow(handle.id, "s0.t0.c0.a0"))

        given = {"request": "Go", "chain": {"steps": [{"name": "paid", "wait": "paid"}, {"name": "thank"}]}}
        plain = await client.temporal.start_workflow("ChainWorkflow", given, id="plain", task_queue=project.name)
        await soon(lambda: scheduled(plain, payloads.WAIT))
        await plain.signal("send", {"name": "paid", "value": 7, "by": "test"})
        await keep_workflow("plain-client", "plain")

        worker.kill()
        project.configure("[worker]\nhistory_events = 40")
        project.worker()
        each = {"needs": [], "for_each": "[1, 2]", "tool": "calculator", "args": {"expression": "1"}}
        handle = await start({"tool": "slow", "args": {"until": "continued"}}, each)
        await soon(lambda: continued_as_new(handle))
        project.write("continued", "")
        await keep("hand-over", handle)
    receiver.close()


GROUPS = {"basics": record_basics, "branches": record_branches, "features": record_features}

if __name__ == "__main__":
    prefix, *groups = sys.argv[1:]
    FOLDER.mkdir(exist_ok=True)
    for group in groups or GROUPS:
        with ScriptedModel() as model, scratch_project(model.url) as project, contextlib.chdir(project.folder):
            os.environ.update(project.env)
            asyncio.run(GROUPS[group](project, model, prefix))
