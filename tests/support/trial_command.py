"""Runs a seeded trial of `make chaos` from the command line, on a scratch stack."""

import argparse
import asyncio
import logging
import os
import sys

from hardwon.testing import ScriptedModel
from support.project import scratch_project


def main(run_trial, description, verdict, **defaults):
    """Run a trial with a whole-number option for each default. Print its counts, and `verdict` if nothing broke."""
    parser = argparse.ArgumentParser(description=description)
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, _ = parser.parse_known_args()
    logging.getLogger("hardwon").setLevel(logging.ERROR)
    with ScriptedModel() as model, scratch_project(model.url) as project:
        os.environ.update(project.env)
        counts, broken = asyncio.run(run_trial(project, model, **vars(options)))
    print(*(f"{name}: {number}" for name, number in sorted(counts.items())), sep="\n")
    print(*(f"BROKEN: {promise}" for promise in broken) if broken else [verdict], sep="\n")
    sys.exit(bool(broken))
