"""What runs that wait cost a worker, and how soon one of them wakes.

make bench-waiting ARGS="--runs 10000 --folder /tmp/waiting"

With `--folder`, the servers' data is kept, and the same command goes on from the runs that are already waiting.
"""

import argparse
import asyncio
import os
import random
import tempfile
import time
from pathlib import Path

import psutil
from peers.figures import hardware, spread

import hardwon
from support.project import Project, Stack, clear_environment

CHAIN = {"steps": [{"name": "payment", "wait": "payment", "timeout": "30d"}]}
AT_ONCE = 25


async def start_waiting(client, id):
    handle = await client.start("Wait", id=id, chain=CHAIN)
    while not await handle.waits():
        await asyncio.sleep(0.25)
    return handle


async def wake(handle):
    """Return the seconds from sending a run its event to having its result."""
    began = time.monotonic()
    await handle.send("payment", "paid")
    assert (await handle.result()).answer == "paid"
    return time.monotonic() - began


async def report_idle(worker, label, given):
    seconds = given.seconds
    await asyncio.sleep(given.settle)
    before = sum(worker.cpu_times()[:2])
    await asyncio.sleep(seconds)
    share = (sum(worker.cpu_times()[:2]) - before) / seconds
    print(f"{label}: {share:.2%} of a core over {seconds} s, {worker.memory_info().rss / 1e6:.0f} MB", flush=True)


async def measure(project, given):
    progress = project.folder / "started"
    already = int(progress.read_text()) if progress.exists() else 0
    worker = psutil.Process(project.worker().popen.pid)
    async with await hardwon.connect(project.folder) as client:
        await wake(await start_waiting(client, None))
        await report_idle(worker, f"a new worker, with {already:,} runs waiting", given)
        for mark in sorted({given.runs // 10, given.runs}):
            began, first = time.monotonic(), already
            while already < mark:
                numbers = range(already, min(mark, already + 200))
                remaining = iter(numbers)

                async def start_some(remaining=remaining):
                    for number in remaining:
                        await start_waiting(client, f"waiting-{number}")

                await asyncio.gather(*(start_some() for _ in range(AT_ONCE)))
                progress.write_text(str(already := numbers.stop))
                if already % 1000 == 0:
                    print(f"  {already:,} begun, {worker.memory_info().rss / 1e6:.0f} MB", flush=True)
            if already > first:
                label = (
                    f"{already:,} runs waiting, the last {already - first:,} begun in {time.monotonic() - began:.0f} s"
                )
                await report_idle(worker, label, given)
        sample = [await client.get(f"waiting-{number}") for number in random.sample(range(already), 10)]
        woken = [await wake(handle) for handle in sample if await handle.waits()]
        print(f"from `send` to the result of a waiting run: {spread(woken, 's')}")


def main():
    parser = argparse.ArgumentParser("make bench-waiting", description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--seconds", type=int, default=30, help="for which the idle worker is watched")
    parser.add_argument("--settle", type=int, default=15, help="seconds before that, in which it evicts the last runs")
    parser.add_argument("--folder", type=Path, help="where to keep the data, so that the benchmark can go on")
    parser.add_argument("--no-graph", action="store_true", help="run without Neo4j, which starts runs faster")
    given = parser.parse_args()
    if given.runs < 10 or given.seconds < 1:
        parser.error("--runs takes 10 or more, and --seconds 1 or more")
    print(hardware())
    clear_environment()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.folder or Path(scratch)
        stack = Stack(folder / "home")
        project = Project(folder / "project", stack, "http://127.0.0.1:9/v1")  # no step calls a model
        project.name = "waiting"
        project.configure("graph = false" if given.no_graph else "")
        os.environ.update(project.env)
        try:
            stack.start_temporal() if given.no_graph else stack.up()
            asyncio.run(measure(project, given))
        finally:
            project.close()
            stack.down()


main()
