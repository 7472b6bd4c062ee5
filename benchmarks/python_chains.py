"""The figures on long Python chains in docs/measurements.md, on a scratch local stack.

make bench-python-chains ARGS="1000 10000"
"""

import argparse
import asyncio
import os
import time
from collections import Counter
from itertools import pairwise
from statistics import median

import psutil

import hardwon
from hardwon.testing import ScriptedModel
from support.project import scratch_project
from support.served import histories, history_bytes, soon

CHAIN = """
    import hardwon

    @tool
    def work(number: int) -> str:
        note(f"{number} {time.time()}")
        return str(number).ljust(200, "x")

    @tool(idempotent=True)
    def pause() -> str:
        (HERE / "paused").touch()
        hold()
        return ""

    @hardwon.chain
    async def count(run, request, calls: int, killed_at: int):
        size = 0
        for number in range(calls):
            size += len(await (run.tool(pause) if number == killed_at else run.tool(work, number)))
        return size
"""


async def measure(project, calls):
    """Make `calls` calls in turn, and kill the worker during the call at nine tenths. A new worker is then started."""
    os.environ.update(project.env)
    project.tools(CHAIN)
    worker, killed_at, memory = project.worker(), calls * 9 // 10, {}

    def megabytes():
        return round(psutil.Process(worker.popen.pid).memory_info().rss / 1e6)

    async with await hardwon.connect(project.folder) as client:
        memory[0] = megabytes()
        handle = await client.start("Count", chain="count", inputs={"calls": calls, "killed_at": killed_at})
        while not (project.folder / "paused").exists():
            await asyncio.sleep(0.5)
            memory.setdefault(len(project.ledger()) * 10 // calls * calls // 10, megabytes())
        cpu = sum(psutil.Process(worker.popen.pid).cpu_times()[:2])
        memory[killed_at] = megabytes()
        worker.kill()
        killed = time.time()
        (project.folder / "go").touch()
        worker = project.spawn("worker")
        await soon(lambda: len(project.ledger()) > killed_at)
        after_replay = megabytes()
        result = await handle.result()
        sizes = [len(history_bytes(history)) for history in await histories(client, result)]

    lines = [line.split() for line in project.ledger()]
    times = [float(moment) for _, moment in lines]
    gaps = [(after - before) * 1000 for before, after in pairwise(times)]
    tenths = [round(median(gaps[start : start + calls // 10]), 1) for start in range(0, calls, calls // 10)]
    repeated = sum(count - 1 for count in Counter(number for number, _ in lines).values())
    print(f"{calls:,} calls in {result.duration_ms / 1000:.0f} s: {len(lines):,} effects, {repeated} repeated")
    print(f"  median ms a call, in each tenth: {tenths}; the worker's CPU {cpu / killed_at * 1000:.1f} ms a call")
    print(f"  {len(sizes)} histories, the largest {max(sizes) / 1e6:.2f} MB")
    print(f"  the worker's MB after so many calls: {memory}; {after_replay} after the replay")
    print(f"  the next call began {times[killed_at] - killed:.1f} s after the kill; load {psutil.getloadavg()[0]:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", type=int, default=[1000, 10_000])
    for calls in parser.parse_args().calls:
        with ScriptedModel() as model, scratch_project(model.url) as project:
            asyncio.run(measure(project, calls))


if __name__ == "__main__":
    main()
