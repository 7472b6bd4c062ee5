"""Run the same scripted agent on hardwon and its peers, on a scratch local stack, and print the comparison.

make bench ARGS="--only hardwon langgraph --measures turn long --chart peers.svg"
"""

import argparse
import asyncio
import os
import subprocess
import time
from pathlib import Path

from hardwon.cli import logs
from hardwon.util.secrets import Scrubber
from peers import chart, report
from peers.environments import PINS, environment
from peers.figures import hardware
from peers.measures import MEASURES, SMOKE, Sizes
from peers.model import Model
from peers.roster import ROSTER
from peers.sitting import Sitting
from support.project import clear_environment, scratch_project


def options():
    parser = argparse.ArgumentParser("make bench", description=__doc__)
    for flag, known in (("--only", ROSTER), ("--measures", MEASURES)):
        names = [each.name for each in known]
        parser.add_argument(flag, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    usual = ", ".join(f"{measure.name} {measure.rounds}" for measure in MEASURES)
    parser.add_argument("--rounds", type=int, help=f"for every measure, instead of: {usual}")
    parser.add_argument("--chart", type=Path, metavar="PATH", help="write an SVG chart")
    parser.add_argument("--smoke", action="store_true", help="one round of a few turns, to check that it all runs")
    given = parser.parse_args()
    if given.rounds is not None and given.rounds < 1:
        parser.error("--rounds takes 1 or more")
    if given.chart and not given.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {given.chart.parent}")
    return given


def servers(stack):
    temporal = subprocess.run([stack.temporal().cli, "--version"], capture_output=True, text=True).stdout.strip()
    neo4j = stack.cypher("CALL dbms.components() YIELD versions RETURN versions[0] AS version")[0]["version"]
    return f"{temporal}, Neo4j {neo4j}"


def main():
    given = options()
    entries = [entry for entry in ROSTER if entry.name in given.only]
    measures = [measure for measure in MEASURES if measure.name in given.measures]
    sizes, rounds = (SMOKE, given.rounds or 1) if given.smoke else (Sizes(), given.rounds)
    logs.set_up(Scrubber(), "plain")
    clear_environment()
    for name in PINS.keys() & {name.partition("+")[0] for name in given.only}:
        environment(name)
    began, load = time.monotonic(), os.getloadavg()[0]
    with Model() as model, scratch_project(model.url) as scratch:
        table = asyncio.run(Sitting(entries, sizes, scratch, model).take(measures, rounds))
        print(report.markdown(table, measures, entries, sizes))
        print(f"\n{hardware()}; {servers(scratch.stack)}.")
    counts = ", ".join(f"{measure.name} {rounds or measure.rounds}" for measure in measures)
    print(f"Rounds: {counts}. The sitting took {time.monotonic() - began:.0f} s, from a load average of {load:.1f}.")
    if given.chart:
        given.chart.write_text(chart.svg(table, measures, entries, sizes))


main()
