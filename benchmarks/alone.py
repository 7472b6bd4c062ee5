"""hardwon by itself: how soon it starts, and what many runs cost one worker.

make bench-alone ARGS="help concurrent"
"""

import argparse
import asyncio
import re
import time
from contextlib import aclosing
from itertools import accumulate
from pathlib import Path
from statistics import linear_regression, median

from peers.contestants import Hardwon
from peers.figures import hardware, spread
from peers.model import Batch, Model
from peers.running import complete

from hardwon.cli import logs
from hardwon.util.secrets import Scrubber
from support.project import scratch_project


def verdict(met):
    return "met" if met else "missed"


def megabytes(worker, field):
    status = Path(f"/proc/{worker.popen.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def most_at_once(spans):
    changes = sorted(change for start, end in spans for change in ((start, 1), (end, -1)))
    return max(accumulate(step for _, step in changes), default=0)


async def first_request(ours, given):
    """A run that calls a tool leaves an approach, and later runs load the embedding model to recall it."""
    for turns, state in ((0, "nothing to recall"), (1, "earlier runs to recall")):
        seconds = []
        for _ in range(given.rounds + 1):
            batch, began = Batch(turns), time.monotonic()
            ours.project.cli("run", *batch.prompts().values())
            [requests] = await ours.model.requests(batch)
            seconds.append(requests[0].time - began)
        warm = seconds[1:]
        print(
            f"`hardwon run` to its first model request, with {state}: {spread(warm, 's')}; "
            f"target 2 s, {verdict(median(warm) <= 2)}"
        )


async def show_help(ours, given):
    seconds = []
    for _ in range(given.rounds + 1):
        began = time.monotonic()
        ours.project.cli("--help")
        seconds.append(time.monotonic() - began)
    warm = seconds[1:]
    print(f"`hardwon --help`: {spread(warm, 's')}; target 0.3 s, {verdict(median(warm) <= 0.3)}")


async def concurrent(ours, given):
    for count in sorted({max(given.concurrent // 10, 1), given.concurrent}):
        await ours.start()
        await complete(ours, Batch(1), stall=60)
        idle, batch, began = megabytes(ours.worker, "VmRSS"), Batch(4, count, delay=given.delay), time.monotonic()
        runs = [asyncio.wait_for(ours.run(name, prompt), 120 + count) for name, prompt in batch.prompts().items()]
        outcomes = await asyncio.gather(*runs, return_exceptions=True)
        took = time.monotonic() - began
        await ours.settle()
        done, peak = outcomes.count("done"), megabytes(ours.worker, "VmHWM")
        requests = await ours.model.requests(batch)
        calls = [(request.time, request.time + given.delay) for run in requests for request in run]
        under_way = most_at_once((run[0].time, run[-1].time + given.delay) for run in requests)
        print(
            f"{count:,} runs of {batch.turns + 1} model calls of {given.delay:g} s: {done:,} complete in {took:.1f} s, "
            f"with {len(calls):,} requests\n"
            f"  at most {under_way:,} runs past their first request and {most_at_once(calls):,} model calls at once\n"
            f"  the worker's RSS: {idle:.0f} MB before, {peak:.0f} MB at its peak; "
            f"target all complete under 1 GB, {verdict(done == count and peak < 1000)}"
        )
        for error in sorted({repr(outcome)[:200] for outcome in outcomes if outcome != "done"})[:5]:
            print(f"  {error}")
        await ours.kill()


async def memory(ours, given):
    """Runs of one model call, 25 at a time. RSS is read after each hundredth of them, once they are in the graph."""
    await ours.start()
    for _ in range(2):  # so that every run has something to recall, and the embedding model is loaded
        await complete(ours, Batch(1), stall=60)
    done, began, rss = 0, time.monotonic(), {0: megabytes(ours.worker, "VmRSS")}
    tenths = {given.runs * tenth // 10 for tenth in range(1, 11)}
    for mark in sorted({given.runs * hundredth // 100 for hundredth in range(1, 101)} - {0}):
        while done < mark:
            await complete(ours, batch := Batch(0, min(25, mark - done)), stall=60)
            done += batch.runs
        rss[done] = megabytes(ours.worker, "VmRSS")
        if done in tenths:
            print(f"after {done:,} runs and {time.monotonic() - began:.0f} s: {rss[done]:.1f} MB", flush=True)
    for last in (given.runs // 10, given.runs):
        counts = [count for count in rss if last // 2 <= count <= last]
        slope = linear_regression(counts, [rss[count] for count in counts]).slope
        print(
            f"{last:,} runs: from {rss[0]:.1f} MB to {rss[last]:.1f} MB, "
            f"and {1000 * slope:+.1f} MB for each 1,000 runs in the second half"
        )


async def measure(benchmark, given, scratch, model):
    async with aclosing(Hardwon("hardwon", scratch, model)) as ours:
        await benchmark(ours, given)


def main():
    benchmarks = {"first-request": first_request, "help": show_help, "concurrent": concurrent, "memory": memory}
    parser = argparse.ArgumentParser("make bench-alone", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(benchmarks))
    parser.add_argument("--rounds", type=int, default=7, help="of first-request and help, after one to warm up")
    parser.add_argument("--concurrent", type=int, default=1000, metavar="RUNS", help="for concurrent")
    parser.add_argument("--delay", type=float, default=2, metavar="SECONDS", help="of a model call, for concurrent")
    parser.add_argument("--runs", type=int, default=10_000, help="for memory")
    given = parser.parse_args()
    if unknown := set(given.names) - set(benchmarks):
        parser.error(f"there is no {', '.join(sorted(unknown))}. Choose from {', '.join(benchmarks)}")
    if given.rounds < 1 or given.concurrent < 1 or given.runs < 10:
        parser.error("--rounds and --concurrent take 1 or more, and --runs 10 or more")
    logs.set_up(Scrubber(), "plain")
    print(hardware())
    with Model() as model, scratch_project(model.url) as scratch:
        for name in given.names or benchmarks:
            print(f"# {name}", flush=True)
            asyncio.run(measure(benchmarks[name], given, scratch, model))


main()
