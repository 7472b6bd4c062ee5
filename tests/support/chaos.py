"""YAML and Python chains under kill -9 and provider faults, judged by the model's log and the tools' ledger."""

import argparse
import asyncio
import logging
import os
import random
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import hardwon
from hardwon.cli import logs
from hardwon.testing import Reply, ScriptedModel, call, calls, error, say
from hardwon.util.secrets import Scrubber
from support.project import scratch_project
from support.served import soon

WORKERS = 2
FAULT_RATE = 0.2
FAULTS = [error(429, headers={"retry-after": "1"}), error(500), error(503), Reply(None), Reply(b"<html>")]
JOURNAL_LAG = 0.5
"""Seconds after a reply is sent in which its worker may die before it has written the reply down."""

CHAIN = """
    steps:
      - {name: work, tools: [charge, price, calculator]}
      - {name: report, prompt: "report {{ request }} {{ previous }}"}
"""
TOOLS = """
    @tool
    def charge(job: int) -> str:
        note(f"charge {job}")
        time.sleep(0.3)
        return "charged"

    @tool(idempotent=True)
    def price(job: int, ctx: ToolContext) -> int:
        note(f"price {job} {ctx.idempotency_key}")
        time.sleep(0.2)
        return job * 7

    import hardwon

    @hardwon.chain
    async def job_in_python(run: hardwon.Run, request: str) -> str:
        total = await run.agent("work", request, tools=[charge, price, "calculator"])
        await run.sleep(0.2)
        return await run.agent("report", f"report {request} {total}")
"""


@dataclass
class Provider:
    seed: int
    replies: dict = field(default_factory=lambda: defaultdict(list))
    """For each call, every good reply: the worker's key, and when it was asked and answered."""
    tries: Counter = field(default_factory=Counter)

    def __call__(self, request):
        *step, _, job = request.messages[1]["content"].split()[:3]
        key = (int(job), bool(step), len(request.results))
        self.tries[key] += 1
        dice = random.Random(f"{self.seed} {key} {self.tries[key]}")
        if dice.random() < FAULT_RATE:
            return dice.choice(FAULTS)
        delay = dice.uniform(0.1, 0.8)
        self.replies[key].append((request.headers["authorization"].split()[1], request.time, request.time + delay))
        if step:
            return say(f"{job} costs {request.last.split()[-1]}").after(delay)
        if not request.results:
            return calls(("charge", {"job": job}), ("price", {"job": job})).after(delay)
        reply = call("calculator", expression=f"{request.last} + 1") if key[2] == 2 else say(request.last)
        return reply.after(delay)


async def chaos(project, model, *, chains, kills, seed, report=print):
    """Return what was counted, and a list of broken promises."""
    dice, provider = random.Random(seed), Provider(seed)
    model.script(provider)
    project.write("chains/job.yaml", CHAIN)
    project.tools(TOOLS, "[worker]\nhistory_events = 40")
    keys = (f"worker-{number}" for number in range(10_000))
    workers = {key: project.worker(OPENAI_API_KEY=key) for _, key in zip(range(WORKERS), keys, strict=False)}
    victims = [("worker", "temporal", "worker", "neo4j", "worker")[number % 5] for number in range(kills)]
    dice.shuffle(victims)
    deaths, outcomes, neo4j = {}, [], threading.Thread(target=project.stack.start_neo4j)
    neo4j.start()

    async with await hardwon.connect(project.folder) as client:
        for round, victim in enumerate(victims, 1):
            if victim == "neo4j":
                await asyncio.to_thread(neo4j.join)
            while len(outcomes) < chains * round // kills:
                chain = "job_in_python" if len(outcomes) % 2 else "job"
                handle = await client.start(f"job {len(outcomes)}", chain=chain, lessons=False)
                outcomes.append(asyncio.create_task(handle.outcome()))
            await soon(lambda: (len(outcomes) - 1, False, 0) in provider.tries, timeout=120)
            await asyncio.sleep(dice.uniform(0, 1.5))
            report(f"kill {round}: {victim}, {sum(not task.done() for task in outcomes)} chains under way")
            if victim == "worker":
                key, heir = dice.choice(sorted(workers)), next(keys)
                workers.pop(key).kill()
                deaths[key] = time.time()
                workers[heir] = await asyncio.to_thread(project.worker, OPENAI_API_KEY=heir)
                continue
            os.kill(getattr(project.stack, victim)().pid, signal.SIGKILL)
            await asyncio.sleep(dice.uniform(0.5, 4))
            if victim == "temporal":
                await asyncio.to_thread(project.stack.start_temporal)
            else:
                neo4j = threading.Thread(target=project.stack.start_neo4j)
                neo4j.start()
        results = await asyncio.wait_for(asyncio.gather(*outcomes), 600)
    await asyncio.to_thread(neo4j.join)
    await soon(lambda: len(project.nodes("chain_execution", status="completed")) >= _completed(results), timeout=180)
    return _judge(project, provider, results, deaths)


def _completed(results):
    return sum(result.status == "completed" for result in results)


def _judge(project, provider, results, deaths):
    def in_flight(reply):
        worker, _, answered = reply
        return worker in deaths and deaths[worker] <= answered + JOURNAL_LAG

    ledger = [line.split() for line in project.ledger()]
    charges = Counter(line[1] for line in ledger if line[0] == "charge")
    price_keys = {(line[1], line[2]) for line in ledger if line[0] == "price"}
    repeated = [reply for replies in provider.replies.values() for reply in replies[:-1]]
    outcomes = {node["executionId"]: node.get("errorType") for node in project.nodes("tool_call", tool="charge")}
    unknown = sum(kind == "OutcomeUnknown" for kind in outcomes.values())
    count = len(results)
    in_python = count // 2
    steps = 2 * count + 2 * in_python  # a function and its sleep are steps too

    rows = project.stack.cypher(
        "MATCH (n {project: $name}) OPTIONAL MATCH (n)-[r]->() "
        "RETURN labels(n)[0] + ' ' + type(r) AS kind, count(*) AS n",
        name=project.name,
    )
    edges = {row["kind"]: row["n"] for row in rows}
    wanted = {None: count, "agent_step belongs_to": steps, "agent_step follows": count + in_python}
    wanted |= {"agent_step within": 3 * in_python}
    wanted |= {"llm_call part_of": 4 * count, "tool_call part_of": 3 * count}
    wanted |= {"failure_pattern occurred_in": unknown, "failure_pattern instance_of": unknown} if unknown else {}
    wanted |= {None: count + bool(unknown), "success_pattern occurred_in": count}
    tokens = {node["totalTokens"] for node in project.nodes("chain_execution")}
    promises = {
        "every answer is right": [r.answer for r in results] == [f"{n} costs {n * 7 + 1}" for n in range(count)],
        "only calls in flight at a kill are repeated": all(map(in_flight, repeated)),
        "no charge is started twice": set(charges.values()) == {1},
        "a charge is made, or the model is told that its outcome is unknown": all(
            str(job) in charges or outcomes.get(result.id) == "OutcomeUnknown" for job, result in enumerate(results)
        ),
        "an idempotent call keeps its key": len(price_keys) == count,
        f"the graph is exactly complete: {edges}": edges == wanted and tokens == {60},
        "every step has ended": len(project.nodes("agent_step", status="completed")) == steps,
    }
    counts = {
        "chains": count,
        "model requests": sum(provider.tries.values()),
        "provider faults": sum(provider.tries.values()) - sum(map(len, provider.replies.values())),
        "model calls in flight at kills": sum(map(in_flight, (r for rs in provider.replies.values() for r in rs))),
        "model calls repeated": len(repeated),
        "charges with an unknown outcome": unknown,
    }
    return counts, [promise for promise, kept in promises.items() if not kept]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("chains", 200), ("kills", 30), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    logs.set_up(Scrubber(), "plain")
    logging.getLogger("hardwon").setLevel(logging.ERROR)
    options, began = parser.parse_known_args()[0], time.monotonic()
    with ScriptedModel() as model, scratch_project(model.url) as project:
        os.environ.update(project.env)
        counts, broken = asyncio.run(chaos(project, model, **vars(options)))
    print(*(f"{name}: {number}" for name, number in counts.items()), f"{time.monotonic() - began:.0f} s", sep="\n")
    print(*(f"BROKEN: {promise}" for promise in broken) if broken else ["Every promise held."], sep="\n")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
