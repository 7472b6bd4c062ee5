"""Time each feature through each interface, at a usual size and at ten times that. docs/timings.md has the method.

make bench-wide ARGS="--features list fork --journals s3 --keep wide.jsonl"
"""

import argparse
import asyncio
import json
from contextlib import AsyncExitStack
from pathlib import Path

from peers.figures import hardware, number

from hardwon.cli import logs
from hardwon.util.secrets import Scrubber
from support.project import scratch_project
from wide.bench import open_bench
from wide.features import FEATURES

INTERFACES = {"cli": "CLI", "sdk": "SDK", "temporal": "Temporal client", "dashboard": "dashboard"}
JOURNALS = {"folder": "folder", "s3": "S3"}
HEADER = "| Feature | Interface | Journal | Usual size | Time | Ten times | Time | Ratio |\n" + "|---" * 8 + "|"


def options():
    parser = argparse.ArgumentParser("make bench-wide", description=__doc__)
    choices = {"--features": [each.name for each in FEATURES], "--interfaces": [*INTERFACES], "--journals": [*JOURNALS]}
    for flag, names in choices.items():
        parser.add_argument(flag, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--keep", type=Path, metavar="FILE", help="keep each row there, and time only those it lacks")
    parser.add_argument("--smoke", action="store_true", help="sizes of 1 and 2, to check that it all runs")
    return parser.parse_args()


def read_kept(path):
    """Return the times of the rows in a file. A line that a kill cut short is left out."""
    lines = path.read_text().splitlines() if path and path.exists() else []
    return {row["name"]: row["seconds"] for row in (json.loads(line) for line in lines if line.endswith("}"))}


async def measure(feature, bench, interface, sizes, warm_up):
    if warm_up and interface != "cli":  # a process loads code and templates on their first use
        await feature.trial(bench, interface, 1)
    seconds = []
    for size in sizes:
        await feature.trial(bench, interface, size)
        seconds.append(bench.seconds)
    return seconds


async def print_rows(scratch, journal, given):
    """Print the rows of one kind of journal. Its worker is started only if a row has yet to be timed."""
    kept = read_kept(given.keep)
    async with AsyncExitStack() as stack:
        bench = None
        for feature in (each for each in FEATURES if each.name in given.features):
            sizes = (1, 2) if given.smoke else (feature.size, 10 * feature.size)
            interfaces = feature.on_s3 if journal == "s3" else feature.interfaces
            for interface in (each for each in interfaces if each in given.interfaces):
                name = f"{feature.name} {interface} {journal} {sizes[0]}"
                if (seconds := kept.get(name)) is None:
                    bench = bench or await stack.enter_async_context(open_bench(scratch, journal))
                    seconds = await measure(feature, bench, interface, sizes, warm_up=not given.smoke)
                    if given.keep:
                        with given.keep.open("a") as file:
                            file.write("\n" + json.dumps({"name": name, "seconds": seconds}))
                cells = [feature.name, INTERFACES[interface], JOURNALS[journal]]
                for size, took in zip(sizes, seconds, strict=True):
                    cells += [f"{size} {feature.unit}", f"{number(took)} s"]
                print(f"| {' | '.join(cells)} | {seconds[1] / seconds[0]:.1f} |", flush=True)


def main():
    given = options()
    given.keep = given.keep and given.keep.resolve()
    logs.set_up(Scrubber(), "plain")
    with scratch_project("") as scratch:
        print(f"{hardware()}\n\n{HEADER}")
        for journal in (each for each in JOURNALS if each in given.journals):
            asyncio.run(print_rows(scratch, journal, given))


main()
