"""Record what this source stores, as tests/fixtures/NAME: `make fixtures NAME=0.2`."""

import asyncio
import getpass
import json
import os
import platform
import re
import runpy
import sys
import tempfile
from pathlib import Path

import httpx2

import hardwon
from hardwon.testing import ScriptedModel
from support.collector import Collector
from support.project import scratch_project, until
from support.releases import reading, scenario, storage
from support.releases.scenario import PROJECT, REQUESTS, SCOPE, agent
from support.served import soon

HERE = Path(__file__).parent
CENTURY_DAYS = 36_500
SETTINGS = f"""
approval_timeout = "3650d"
learning.writer = "writer"
retention = {{executions = "{CENTURY_DAYS}d", failures = "{CENTURY_DAYS}d"}}
models.tour = {{input_price = 1, output_price = 2, fallback = "plain", context_window = 100000, max_tokens = 500}}
"""
TOUR = """
description: A step of every shape.
inputs: {sums: ["2+2", "1/0"]}
budget: {tokens: 100000, time: 1h}
steps:
  - {name: each, for_each: inputs.sums, on_error: collect, tool: calculator, args: {expression: "{{ item }}"}}
  - {name: skipped, when: "false", model: plain}
  - name: reviewed
    model: reviewed
    output_schema: {type: object, properties: {total: {type: integer}}, required: [total]}
    check: {prompt: "Is {{ output }} enough?", model: reviewer}
  - {name: inner, chain: helper, prompt: Help, inputs: {tone: kind}, scope: acme-inner, approval: true}
  - {name: detached, chain: helper, prompt: Help later, detach: true, id: detached}
  - {name: guide, agent: Guide, role: Shows the way, model: tour, tools: [weather, helper, refund, ship]}
  - {name: checked, model: plain, temperature: 0.5, max_tokens: 99, check: {tool: approves, max_rounds: 2}}
  - {name: status, needs: [guide, checked], tool: order_status, args: {order: A-1}}
"""


class Recorder:
    def __init__(self, project, model, client):
        self.project, self.model, self.client = project, model, client
        self.ended, self.unfinished = {}, {}

    async def start(self, name, request="Do the job", **options):
        return await self.client.start(request, id=name, **{"scope": SCOPE, "lessons": False, **options})

    async def finish(self, name, handle, status="completed"):
        result = await handle.outcome()
        assert result.status == status, f"{name}: {result.summary}"
        self.ended[name] = result.id

    async def run(self, name, request="Do the job", status="completed", **options):
        await self.finish(name, await self.start(name, request, **options), status)

    async def leave(self, name, request="Do the job", **options):
        self.unfinished[name] = (handle := await self.start(name, request, **options)).id
        return handle

    async def reached(self, model, turn):
        await soon(lambda: (model, turn) in map(scenario.turn_of, self.model.requests))

    async def record_lessons(self):
        for name in ("edited", "retired", "written"):
            await self.run(name, REQUESTS[name], chain=agent(name, "use"))
        await self.run("uncured", REQUESTS["uncured"], "failed", chain=agent("uncured", "use"), max_turns=1)
        await self.run("success", REQUESTS["success"], chain=agent("success", "calculator"))
        await self.run("cured", REQUESTS["cured"], chain=agent("cured", "order_status"))
        await self.run("recurred", REQUESTS["cured"], chain=agent("cured", "order_status"), lessons=True)
        await self.run("advised", REQUESTS["success"], chain=agent("success", "calculator"), lessons=True)
        await self.run("reminded", "Trace my parcel", chain=agent("cured", "order_status"), lessons=True)
        for name, request, tool in (
            ("personal-cured", "Send a parcel to Ada Quill, who lives at 12 Larch Lane in Exampleton", "ship"),
            ("personal-uncured", "Close the account of Bo Marsh, bo.marsh@example.com, phone 555-0142", "use"),
        ):
            await self.run(name, request, chain=agent(name, tool), scope=None)

        memory = self.client.memory
        clusters = {cluster.examples[0]["request"]: cluster.id for cluster in await memory.failures(scope=SCOPE)}
        await memory.edit(clusters[REQUESTS["edited"]], scenario.EDITED_LESSON)
        await memory.add(scenario.TAUGHT_LESSON, request=REQUESTS["taught"], scope=SCOPE, tool="calculator")
        await memory.add("Greet people by name.", request="Write a greeting")
        dashboard = self.project.spawn("ui", "--port", "0")
        url = until(lambda: re.search(r"http://127\.0\.0\.1:\d+", dashboard.stdout + dashboard.stderr))[0]
        retired = httpx2.post(f"{url}/failures/{clusters[REQUESTS['retired']]}/retire", trust_env=False, timeout=60)
        assert retired.is_redirect, retired.text
        dashboard.kill()

    async def record_shapes(self):
        tour = await self.start("tour", "Show me everything", chain="tour")
        for answer in (tour.approve, tour.approve, tour.reject):
            (asked,) = await soon(tour.approvals)
            await answer(asked.call, by="tester", reason="Seen")
        assert [event async for event in tour.events()]  # which stores their order
        await self.finish("tour", tour)
        await self.finish("detached", await self.client.get("detached"))
        await self.finish("tour-fork", await self.client.fork("tour", "status"))
        await self.run("long-text", chain=agent("reader", "manual"))
        for id, request in scenario.REPEATABLE.items():
            await self.finish(id, await self.client.start(id=id, **request))

    async def record_endings(self):
        asks = {"name": "ask", "model": "plain", "approval": True}
        await self.run("timed-out", status="failed", chain={"steps": [asks | {"approval_timeout": "1s"}]})
        await self.run("over-budget", status="failed", chain=agent("success", "calculator"), budget={"tokens": 10})
        rejected = await self.start("rejected", chain={"steps": [asks]})
        await soon(rejected.approvals)
        await rejected.reject(by="tester", reason="Too dear")
        await self.finish("rejected", rejected, "failed")
        cancelled = await self.start("cancelled", chain=agent("slow"))
        await self.reached("slow", 0)
        await cancelled.cancel()
        await self.finish("cancelled", cancelled, "cancelled")

    async def record_derived(self):
        await self.run("retried", status="failed", chain=agent("broken", "charge"))
        collector = Collector()  # the journal marks each span that was sent
        traced = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_METRICS_EXPORTER": "none"}
        self.ended["retry"] = self.project.json("resume", "retried", "--model", "mended", **traced)["id"]
        collector.close()
        await self.run("chat", "Six times seven?", chain=agent("chat", "calculator"))
        await self.run("follow-up", "Plus one?", continues="chat")
        await self.run("origin", chain=agent("origin", "reserve", "charge"))
        await self.finish("edited-fork", await self.client.fork("origin", "work", turn=2, result="declined"))
        guarded = await self.client.fork("origin", "work", turn=2)
        await soon(guarded.approvals)
        await guarded.reject(by="tester")
        await self.finish("guarded-fork", guarded)
        await self.run("agent-in-doubt", status="failed", chain=agent("in-doubt", "wire"))
        steps = [
            {"name": "charge", "tool": "charge", "args": {"order": "before wire"}},
            {"name": "wire", "tool": "wire", "args": {"order": "step"}},
        ]
        await self.run("step-in-doubt", status="failed", chain={"steps": steps})

    def record_eval(self):
        """The first scorer fails at the second case, so the next one revises the first verdict."""
        self.project.write("cases.csv", "request,expected\nFirst,Done\nSecond,Undone\n")
        command = ("eval", "cases.csv", "--model", "plain", "--scorer", "scoring.py:score", "--concurrency", "1")
        self.project.write("scoring.py", "def score(answer, case):\n    return {'First': False}[case.request]\n")
        assert self.project.spawn(*command).wait() != 0
        self.project.write("scoring.py", "def score(answer, case):\n    return case.expected in answer\n")
        self.project.cli(*command)

    async def record_unfinished(self):
        paused = self.project.spawn("run", "Pay twice", "--model", "paused", "--scope", SCOPE, "--no-lessons")
        await self.leave("mid-call", chain=agent("mid-call", "charge", "reserve"))
        each = {"name": "each", "for_each": [0, 1, 2, 3, 4], "concurrency": 2, "on_error": "collect", "tool": "charge"}
        args = {"order": "item {{ item }}", "wait": "{{ item in [2, 3] }}"}
        await self.leave("fan-out", chain={"steps": [each | {"args": args}]})
        await self.leave("conversation", "And one more?", continues="follow-up")
        self.unfinished["fork"] = (await self.client.fork("origin", "work", model="fork")).id
        await soon((await self.leave("tool-approval", chain=agent("asking", "refund"))).approvals)
        steps = [
            {"name": "charge", "tool": "charge", "args": {"order": "before approval"}},
            {"name": "confirm", "model": "plain", "approval": True},
        ]
        await soon((await self.leave("step-approval", chain={"steps": steps})).approvals)

        for model, turn in (("paused", 1), ("chat", 3), ("fork", 0)):
            await self.reached(model, turn)
        for line in ("charge mid-call", "reserve mid-call", "charge item 2", "charge item 3"):
            await soon(lambda line=line: any(noted.startswith(line) for noted in self.project.ledger()))
        self.unfinished["paused"] = paused.execution()

    async def wait_for_sinks(self):
        async def idle():
            syncing = "WorkflowType = 'HardwonSyncWorkflow' AND ExecutionStatus = 'Running'"
            return (await self.client.temporal.count_workflows(syncing)).count == 0

        await asyncio.sleep(6)  # a worker looks for ended runs every 5 seconds
        await soon(idle)


async def record_runs(project, model):
    project.worker()
    async with await hardwon.connect(project.folder) as client:
        recorder = Recorder(project, model, client)
        await recorder.record_lessons()
        await recorder.record_shapes()
        await recorder.record_endings()
        await recorder.record_derived()
        recorder.record_eval()
        await recorder.record_unfinished()
        await recorder.wait_for_sinks()
        project.close()
        # No worker takes this one, and its input is too large for Temporal, so it stays an upload.
        await recorder.leave("queued", chain=agent("plain"), inputs={"padding": "x" * 132_000})
        await client.temporal.get_schedule_handle(f"{PROJECT}-cleanup").delete()
    return {"ended": recorder.ended, "unfinished": recorder.unfinished}


def set_up(project, model):
    project.name = PROJECT
    project.tools((HERE / "tools.txt").read_text(), SETTINGS)
    project.write("chains/tour.yaml", TOUR)
    project.write("chains/helper.yaml", "inputs: {tone: plain}\nsteps: [{name: help, model: plain}]\n")
    runpy.run_path(str(HERE / "anonymous/sitecustomize.py"))
    paths = [HERE / "anonymous", *(Path(path).resolve() for path in os.environ["PYTHONPATH"].split(os.pathsep))]
    project.env |= scenario.environment(model) | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    os.environ.update(project.env)
    kept = project.stack.temporal_cli("operator", "namespace", "update", "--retention", f"{CENTURY_DAYS * 24}h")
    assert kept.returncode == 0, kept.stderr


def check_anonymous(folder):
    host, user = platform.node(), getpass.getuser()
    places = (Path.home(), HERE.parents[2], sys.prefix, sys.base_prefix, tempfile.gettempdir())
    words = [*(f"{place}/" for place in places), f"@{host}", f"{user}@"]
    sticky_queue, json_value = rf"{re.escape(host)}:[0-9a-f]{{8}}-", rf': ?\\*"{re.escape(user)}\\*"'
    pattern = "|".join([*map(re.escape, words), sticky_queue, json_value])
    for path in folder.iterdir():
        found = re.search(pattern.encode(), storage.contents(path))
        assert not found, (
            f"{path} names this machine ({found[0]!r}). Remove the cause and the folder, and record again."
        )


def record(folder):
    assert not folder.exists(), f"{folder} exists, and a recording is never replaced. Choose another NAME."
    with ScriptedModel(scenario.script(recording=True)) as model, scratch_project(model.url) as project:
        set_up(project, model)
        runs = asyncio.run(record_runs(project, model))
        files = {
            "project": storage.dump_files(project.folder, "."),
            "home": storage.dump_files(project.stack.home, "journal", "runs"),
            "graph": storage.dump_graph(project.stack),
        }
        files["output"] = [
            {"name": name, "output": read} for name, read in reading.read(project, runs["ended"]).items()
        ]
        project.stack.down()
        folder.mkdir(parents=True)
        (folder / "temporal.db.xz").write_bytes(storage.dump_temporal(project.stack, PROJECT))
    for name, rows in files.items():
        storage.write_lines(folder / f"{name}.jsonl", rows)
    (folder / "runs.json").write_text(json.dumps(runs, indent=2) + "\n")
    check_anonymous(folder)


if __name__ == "__main__":
    record(storage.FIXTURES / sys.argv[1])
