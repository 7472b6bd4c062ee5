"""Record what this source stores, as tests/fixtures/NAME: `make fixtures NAME=0.3`."""

import asyncio
import json
import os
import runpy
import sys
from pathlib import Path

import hardwon
from hardwon.testing import ScriptedModel
from support.collector import Collector
from support.files import png
from support.project import scratch_project
from support.releases import reading, scenario, storage
from support.releases.machine import check_anonymous
from support.releases.scenario import FEEDBACK_REQUESTS, OTHER_SCOPE, PROJECT, REQUESTS, SCOPE, agent
from support.served import soon

HERE = Path(__file__).parent
CENTURY_DAYS = 36_500
SETTINGS = f"""
approval_timeout = "3650d"
learning.writer = "writer"
retention = {{executions = "{CENTURY_DAYS}d", failures = "{CENTURY_DAYS}d"}}
models.tour = {{input_price = 1, output_price = 2, fallback = "plain", context_window = 100000, max_tokens = 500}}
models.small = {{context_window = 3000}}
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
        self.ended, self.unfinished, self.waiting = {}, {}, {}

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

    async def leave_waiting(self, name, request="Do the job", **options):
        self.waiting[name] = (handle := await self.start(name, request, **options)).id
        await soon(handle.waits)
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
        await memory.retire(clusters[REQUESTS["retired"]])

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
        await self.run("summarised", chain=agent("small", "manual"))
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
        self.ended["retry"] = self.project.json("resume", "retried", "--model", "mended")["id"]
        collector = Collector()  # the journal marks each span that was sent
        traced = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_METRICS_EXPORTER": "none"}
        self.ended["traced"] = self.project.json("run", "Go", "--model", "plain", "--no-lessons", **traced)["id"]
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
        in_doubt = await self.start("step-in-doubt", chain={"steps": steps})
        await soon(in_doubt.approvals)
        await in_doubt.reject(by="tester")
        await self.finish("step-in-doubt", in_doubt, "failed")

    async def record_feedback(self):
        async def judge(name, chain, score, **feedback):
            await self.run(name, FEEDBACK_REQUESTS[name], chain=chain, scope=OTHER_SCOPE)
            await self.client.feedback(name, score, by="tester", **feedback)

        await judge("confirmed", agent("success", "calculator"), 1)
        await judge("corrected", agent("plain"), 0, correction=scenario.CORRECTION, comment=scenario.COMMENT)
        await judge("withdrawn", agent("success", "calculator"), 1, source="old.csv")
        await self.client.memory.withdraw(source="old.csv")
        example = {"request": FEEDBACK_REQUESTS["imported"], "answer": scenario.IMPORTED_ANSWER}
        await self.client.memory.teach([example], source="answers.csv", scope=OTHER_SCOPE)

    async def record_functions(self):
        """One run of the function ends. The other waits for an event, and has a later one in its inbox."""
        options = {"chain": "fulfil", "inputs": {"copies": 2}, "scope": OTHER_SCOPE}
        ended = await self.start("function", "desk", **options)
        await ended.send("paid", 100, by="tester")
        await ended.send("wrapped", "blue", by="tester")
        await soon(lambda: asks_a_question(ended))
        await ended.answer(1, by="tester")
        await self.finish("function", ended)
        waiting = await self.leave_waiting("waiting-function", "chair", **options)
        await waiting.send("wrapped", "red", by="tester")

    async def record_thread(self):
        """The first message has ended, the second waits for approval, and the third is queued."""
        history = [{"role": "user", "content": "I am Ada."}, {"role": "assistant", "content": "Hello, Ada."}]
        first = {"chain": agent("thread", "refund"), "history": history, "files": [png("photo.png")]}
        await self.run("first-message", "What does this show?", thread="ada", **first)
        await self.leave_waiting("second-message", "Refund it", thread="ada")
        queued = self.waiting["third-message"] = (await self.start("third-message", "Thanks", thread="ada")).id
        await soon(lambda: list(self.project.journal.parent.glob(f"threads/*/queue/{queued}")))

    async def record_waits(self):
        question = {"name": "total", "ask": "How many cents?", "output_schema": {"type": "integer"}}
        await self.leave_waiting("question", chain={"steps": [question]})
        wire = {"name": "wire", "tool": "wire", "args": {"order": "in doubt"}}
        await self.leave_waiting("in-doubt", chain={"steps": [wire]})

    def record_batch(self):
        self.project.write("rows.csv", "id,request\nr1,First row\nr2,Second row\n")
        self.project.cli("batch", "rows.csv", "--output", "results.jsonl", "--model", "plain", "--scope", OTHER_SCOPE)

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


async def asks_a_question(handle):
    return any(wait.kind == "question" for wait in await handle.waits())


async def record_runs(project, model):
    project.worker()
    async with await hardwon.connect(project.folder) as client:
        recorder = Recorder(project, model, client)
        await recorder.record_functions()
        await recorder.record_thread()
        await recorder.record_waits()
        await recorder.record_feedback()
        await recorder.record_lessons()
        await recorder.record_shapes()
        await recorder.record_endings()
        await recorder.record_derived()
        recorder.record_eval()
        recorder.record_batch()
        await recorder.record_unfinished()
        await recorder.wait_for_sinks()
        project.close()
        # No worker takes this one, and its input is too large for Temporal, so it stays an upload.
        await recorder.leave("queued", chain=agent("plain"), inputs={"padding": "x" * 132_000})
        await client.temporal.get_schedule_handle(f"{PROJECT}-cleanup").delete()
    return {"ended": recorder.ended, "unfinished": recorder.unfinished, "waiting": recorder.waiting}


def set_up(project, model):
    project.name = PROJECT
    project.tools((HERE / "tools.txt").read_text(), SETTINGS)
    project.write("chains/tour.yaml", TOUR)
    project.write("chains/helper.yaml", "inputs: {tone: plain}\nsteps: [{name: help, model: plain}]\n")
    project.write("chains/fulfil.py", (HERE / "fulfil.txt").read_text())
    runpy.run_path(str(HERE / "anonymous/sitecustomize.py"))
    paths = [HERE / "anonymous", *(Path(path).resolve() for path in os.environ["PYTHONPATH"].split(os.pathsep))]
    project.env |= scenario.environment(model) | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    os.environ.update(project.env)
    kept = project.stack.temporal_cli("operator", "namespace", "update", "--retention", f"{CENTURY_DAYS * 24}h")
    assert kept.returncode == 0, kept.stderr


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
    for path in folder.iterdir():
        check_anonymous(path, storage.contents(path))


if __name__ == "__main__":
    record(storage.FIXTURES / sys.argv[1])
