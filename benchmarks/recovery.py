"""Time `hardwon rebuild` and `hardwon retry`, and take their peak memory. docs/operating.md has the method.

make bench-recovery ARGS="--runs 1000 10000"
"""

import argparse
import asyncio
import json
import os
import sys
import time
from functools import partial

import psutil

import hardwon
from hardwon.testing import ScriptedModel, call, error
from hardwon.util.concurrency import map_in_batches
from support.measuring import measure
from support.project import scratch_project

COUNT = "MATCH (n {project: $project}) RETURN count(n) AS nodes, sum(COUNT { (n)-->() }) AS edges"
DELETE = "MATCH (n {project: $project}) WITH n LIMIT 5000 DETACH DELETE n RETURN count(*) AS deleted"


def until_the_key_fails(request):
    """Make a wrong tool call and a right one, so that each run has a lesson, and then refuse the key."""
    if len(request.results) < 2:
        return call("calculator", expression="17*23" if request.results else "17 times 23?")
    return error(401, "Incorrect API key provided.")


async def outcomes(project, begin, items):
    """Return the status of the run that `begin` gives for each item, once it has ended."""
    async with await hardwon.connect(project.folder) as client:

        async def finish(item):
            return (await (await begin(client, item)).outcome()).status

        return {status async for status in map_in_batches(finish, items)}


async def once_begun(client, execution):
    """Return a handle on a queued run when a worker has begun it. Until then, finding it takes a search of Temporal."""
    while not await client.journal.run(execution).stored("start"):
        await asyncio.sleep(0.2)
    return await client.get(execution)


def report(name, runs, seconds, megabytes=None):
    memory = f", peak memory {megabytes:.0f} MB" if megabytes else ""
    print(f"{runs:,} runs, {name}: {seconds:.1f} s, {1000 * seconds / runs:.1f} ms a run{memory}", flush=True)


def benchmark(runs, finish):
    with ScriptedModel(until_the_key_fails) as model, scratch_project(model.url) as project:
        os.environ.update(project.env)
        worker = project.worker()
        requests = (f"What does order {number} cost? {'More text. ' * 20}" for number in range(runs))
        failed = asyncio.run(outcomes(project, lambda client, text: client.start(text, lessons=False), requests))
        resident = psutil.Process(worker.popen.pid).memory_info().rss
        print(f"{runs:,} runs have failed, and their worker has {resident / 1e6:.0f} MB.", flush=True)
        worker.kill()

        cypher = partial(project.stack.cypher, project=project.name)
        before = cypher(COUNT)
        while cypher(DELETE)[0]["deleted"]:
            pass
        report("rebuild", runs, *measure(project, "rebuild"))
        if failed != {"failed"} or cypher(COUNT) != before:
            sys.exit(f"The runs were {failed}, and the graph had {before} and has {cypher(COUNT)}.")

        report("retry", runs, *measure(project, "retry", "--since", "1d", "--json"))
        retries = [run["retried_by"] for run in json.loads(project.processes[-1].stdout)]
        if len(set(retries)) != runs:
            sys.exit(f"{runs:,} runs have {len(set(retries)):,} retries.")
        if not finish:
            return
        model.script(lambda request: "391")
        model.requests.clear()
        began = time.monotonic()
        project.worker()
        retried = asyncio.run(outcomes(project, once_begun, retries))
        report("one worker finishing the retries", runs, time.monotonic() - began)
        if retried != {"completed"} or not len(retries) == len(model.requests) == runs:
            sys.exit(f"{len(retries):,} retries were {retried}, with {len(model.requests):,} model calls.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--finish-up-to", type=int, default=1000, help="let a worker finish this many retries at most")
    options = parser.parse_args()
    for runs in options.runs:
        benchmark(runs, finish=runs <= options.finish_up_to)


if __name__ == "__main__":
    main()
