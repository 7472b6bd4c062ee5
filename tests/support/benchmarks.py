"""Runs a benchmark on a test's stack."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_benchmark(project, command):
    """Run a script or a package of benchmarks/ with its arguments in the project's folder, and return its output."""
    path = os.pathsep.join(str(ROOT / folder) for folder in ("tests", "benchmarks"))
    done = subprocess.run(
        [sys.executable, "-m", *shlex.split(command)],
        cwd=project.folder,
        env=project.environment(PYTHONPATH=path, BENCH_HOME=str(project.stack.home)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write_lines(project, name, rows):
    """Write a data set into the project's folder `data`."""
    project.write(f"data/{name}", "".join(json.dumps(row) + "\n" for row in rows))
