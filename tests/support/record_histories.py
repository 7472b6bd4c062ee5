"""Record the histories that tests/durability/test_replay.py replays: `make histories NAME=prefix`."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

import hardwon
from hardwon.core import queues
from hardwon.core.state import Retention
from hardwon.testing import ScriptedModel, call, calls, error, say
from support.project import scratch_project
from support.proxy import Proxy
from support.served import finish, histories, soon

FOLDER = Path(__file__).parents[1] / "durability" / "histories"
MACHINE = ("identity", "stackTrace", "workerVersion")


def anonymous(value):
    if isinstance(value, dict):
        return {key: anonymous(item) for key, item in value.items() if key not in MACHINE}
    if isinstance(value, list):
        return [anonymous(item) for item in value]
    return re.sub(r"^\d+@.*(-\w{32})$", r"worker\1", value) if isinstance(value, str) else value  # a sticky queue


def evaluate(project):
    os.chdir(project.folder)
    return hardwon.evaluate([{"request": "Go"}] * 20, scorer="completes")


async def record(project, model, prefix):
    def save(name, history):
        text = json.dumps(anonymous(history.to_json_dict()), separators=(",", ":"))
        with (FOLDER / f"{prefix}-{name}.json").open("x") as file:
            file.write(text + "\n")

    async def keep(name, result):
        for number, history in enumerate(await histories(client, result)):
            save(f"{name}-{number}", history)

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
        save("late-sync", await sync.fetch_history())
        model.script(lambda request: "done")
        report = await asyncio.to_thread(evaluate, project)
        await keep("eval", hardwon.Result(report.id, report.id, report.status))
        arguments, queue = [Retention(0, 0), None], (await sync.describe()).task_queue
        cleanup = await client.temporal.start_workflow(
            "CleanupWorkflow", args=arguments, id="cleanup", task_queue=queue
        )
        await cleanup.result()
        save("cleanup", await cleanup.fetch_history())


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with ScriptedModel() as model, scratch_project(model.url) as project:
        os.environ.update(project.env)
        asyncio.run(record(project, model, sys.argv[1]))
