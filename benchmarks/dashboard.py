"""How fast the dashboard's pages answer. docs/debugging.md has the method.

make bench-ui ARGS="--runs 100000"
"""

import argparse
import asyncio
import os
import time
import uuid
from statistics import median

from hardwon.core import ids
from hardwon.core.chain import Chain, Step
from hardwon.core.records import (
    Attempt,
    CallRequest,
    ContextWindow,
    ModelCall,
    RunEnd,
    RunStart,
    StepBegin,
    StepEnd,
    Text,
    ToolCall,
    Usage,
)
from hardwon.settings.loading import load_settings
from hardwon.testing import ScriptedModel
from hardwon.util.text import iso
from hardwon.worker.services import Services
from support.measuring import Dashboard
from support.project import scratch_project

CLUSTERS = """
UNWIND range(0, 39) AS n
CREATE (:failure_cluster {id: 'cluster-' + $project + n, project: $project, scope: 'default', errorType: 'ToolError',
  tool: 'tool' + n % 8, signature: 'Fault ' + n + ' in order …', teaches: true, given: 30, tested: 20, recurred: n % 9})
"""
RUNS = """
UNWIND $runs AS run
WITH run, run.n AS n, CASE WHEN run.n % 10 = 0 THEN 'failed' ELSE 'completed' END AS status
CREATE (e:chain_execution {id: run.id, project: $project, scope: 'tenant' + n % 499, status: status,
  startTime: run.time, workflowId: run.id, chain: 'chain' + n % 7, metadata: '{}', duration: 500 + n * 7919 % 9000,
  userRequest: ['Refund', 'Track', 'Cancel'][n % 3] + ' my order A-' + n + ', which I placed last week',
  inputTokens: 900, outputTokens: 100, totalTokens: 1000, cost: 0.003})
CREATE (:agent_step {id: run.id + '-step-1', executionId: run.id, project: $project, shape: 'agent', scope: e.scope,
  agentName: 'reply', status: status, duration: n % 3000, inputTokens: 450})-[:belongs_to]->(e)
CREATE (s:agent_step {id: run.id + '-step-0', executionId: run.id, project: $project, shape: 'agent', scope: e.scope,
  agentName: 'agent' + n % 7, status: 'completed', duration: n % 5000, inputTokens: 450})-[:belongs_to]->(e)
CREATE (:tool_call {id: s.id + '-t0-c0', executionId: run.id, project: $project, tool: 'tool' + n % 8, status: status,
  duration: n % 400})-[:part_of]->(s)
WITH e, n WHERE e.status = 'failed'
MATCH (c:failure_cluster {id: 'cluster-' + $project + n / 10 % 40})
CREATE (e)<-[:occurred_in]-(:failure_pattern {id: 'failure-' + e.id, executionId: e.id, project: $project,
  scope: e.scope, clusterId: c.id, timestamp: e.startTime, taskDescription: e.userRequest, agentName: 'reply',
  errorMessage: 'Fault in order ' + n, lessons: 'Failed when: the order was not found'})-[:instance_of]->(c)
"""


def seed_graph(project, count):
    """Spread the runs over the last 29 days, so that the default window holds them all. Return a deep cursor."""

    async def prepare():
        graph = Services(load_settings(project.folder)).open_graph()
        await graph.connection.prepare()
        await graph.connection.close()

    asyncio.run(prepare())
    times = [time.time() - 29 * 86400 * (1 - n / count) for n in range(count)]
    runs = [{"n": n, "id": ids.execution_id(at, str(n)), "time": iso(at)} for n, at in enumerate(times)]
    project.stack.cypher(CLUSTERS, project=project.name)
    for offset in range(0, count, 2000):
        project.stack.cypher(RUNS, runs=runs[offset : offset + 2000], project=project.name)
    deep = runs[count // 100]
    return f"{deep['time']}~{deep['id']}"


def text(words):
    return Text(head=words, size=len(words))


def agent(frame, turns, now, step):
    """Yield the entries of a step that calls a tool, with a 4 KB result, in each turn but its last."""
    usage, view = Usage(input_tokens=900, output_tokens=40), ContextWindow(protocol="native", clip=16_000)
    opening = {"native": [{"role": "system", "content": "You look things up."}]}
    yield f"{frame}.begin", StepBegin(time=now, step=step, label=frame, scope="s", task=text("Go"), opening=opening)
    for turn in range(turns):
        at, last = f"{frame}.t{turn}", turn == turns - 1
        did = {"answer": text("Done")} if last else {"calls": [CallRequest(id="c", name="read", arguments={"n": turn})]}
        yield f"{at}.a0", Attempt(time=now, owner="w", timeout=1)
        yield at, ModelCall(time=now + turn, ended=now + turn + 0.7, model="m", view=view, usage=usage, **did)
        if not last:
            texts = {"arguments": text(f'{{"n": {turn}}}'), "output": text(f"{turn:7} " * 500)}
            yield f"{at}.c0.a0", Attempt(time=now, owner="w", timeout=1)
            yield f"{at}.c0", ToolCall(time=now + turn + 0.7, ended=now + turn + 1, call_id="c", name="read", **texts)
    yield f"{frame}.end", StepEnd(time=now + turns, status="completed", usage=usage, turns=turns, tool_calls=turns - 1)


def seed_journal(project, size, *, fan_out):
    now, step = time.time(), Step(name="work", max_turns=size)
    execution = ids.execution_id(now, uuid.uuid4().hex)
    if fan_out:
        each = Step(name="work", for_each="inputs.items")
        entries = dict(entry for n in range(size) for entry in agent(f"s0.i{n}", 2, now + n - 2, step))
        entries["s0.begin"] = StepBegin(time=now, step=each, label="work", scope="s", task=text("[]"), items=size)
        entries["s0.end"] = StepEnd(time=now + size, status="completed", usage=Usage(), turns=0, tool_calls=0)
    else:
        entries = dict(agent("s0", size, now, step))
    names = {"execution": execution, "workflow_id": execution, "temporal": "", "project": project.name, "scope": "s"}
    empty = {"inputs": text("{}"), "metadata": {}, "protocol": None, "models": {}, "tools": {}}
    given = {"request": text("Go"), "lessons": True, "chain": Chain(steps=[step]), "approval_timeout": 60}
    entries["start"] = RunStart(time=now, **given, **names, **empty)
    entries["end"] = RunEnd(time=now + size, status="completed", answer=text("Done"), usage=Usage(), steps=1)
    (folder := project.journal / execution).mkdir(parents=True)
    for position, entry in entries.items():
        (folder / position).write_text(entry.model_dump_json())
    return execution


def pages(project, size, deep):
    """Each page of a run gets a run of its own, so that its first request finds nothing in memory."""
    long = [seed_journal(project, size, fan_out=False) for _ in range(4)]
    return {
        "Runs": "/",
        "Runs, 99% of the way down": f"/?before={deep}",
        "Runs, a status that none has": "/?status=cancelled",
        "Runs, a scope and a status": "/?scope=tenant7&status=failed",
        "Runs, a common word": "/?q=refund",
        "Runs, a word that one has": "/?q=A-777,",
        "Failures": "/failures",
        "One cluster": f"/failures/cluster-{project.name}3",
        "Trends": "/trends",
        "Trends of one scope": "/trends?scope=tenant7",
        f"{size:,} turns": f"/runs/{long[0]}",
        f"{size:,} turns, the last call": f"/runs/{long[1]}?at=s0.t{size - 1}",
        f"{size:,} turns, the graph": f"/runs/{long[2]}/graph",
        f"{size:,} turns, a diff": f"/diff?a={long[3]}&b={long[0]}",
        f"{size:,} items": f"/runs/{seed_journal(project, size, fan_out=True)}",
    }


def measure(project, paths):
    dashboard = Dashboard(project)

    def fetch(path):
        began = time.perf_counter()
        page = dashboard.get(path)
        return time.perf_counter() - began, "data-pending" not in page

    print("| Page | First request | Whole after | Median of 5 more |\n|---|---|---|---|")
    for name, path in paths.items():
        began, (first, at_once) = time.perf_counter(), fetch(path)
        if not at_once:
            dashboard.whole(path)
        filled = "at once" if at_once else f"{time.perf_counter() - began:.1f} s"
        later = median(fetch(path)[0] for _ in range(5))
        print(f"| {name} | {first * 1000:.0f} ms | {filled} | {later * 1000:.0f} ms |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--size", type=int, default=2000, help="the turns of a long run, and the items of a fan-out")
    given = parser.parse_args()
    with ScriptedModel() as model, scratch_project(model.url) as project:
        os.environ.update(project.env)
        measure(project, pages(project, given.size, seed_graph(project, given.runs)))


if __name__ == "__main__":
    main()
