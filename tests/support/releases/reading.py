"""What users can read of runs and evals, through the command line and the SDK.

It is read in one process of its own, as a process for each command would take minutes.
"""

import asyncio
import io
import json
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from unittest import mock

import hardwon


def read(project, runs):
    """Return the output for the project's evals and for some runs, which are given as ids by name."""
    command = [sys.executable, __file__, json.dumps(runs)]
    done = subprocess.run(command, cwd=project.folder, env=project.environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def _cli(*arguments):
    with (
        mock.patch("sys.argv", ["hardwon", *arguments, "--json"]),
        mock.patch("atexit._run_exitfuncs"),
        mock.patch("os._exit") as leave,
        redirect_stdout(io.StringIO()) as output,
    ):
        runpy.run_module("hardwon", run_name="__main__")
    leave.assert_called_once_with(0)
    return json.loads(output.getvalue())


def _show(id):
    shown = _cli("show", id)
    numbers = sorted(call["number"] for step in shown["steps"] for call in step["calls"])
    return {"show": shown, "calls": [_cli("show", id, "--call", str(number)) for number in numbers]}


async def _events(runs):
    async with await hardwon.connect() as client:
        return {name: [event.to_dict() async for event in (await client.get(id)).events()] for name, id in runs.items()}


if __name__ == "__main__":
    runs = json.loads(sys.argv[1])
    events = asyncio.run(_events(runs))
    output = {name: _show(id) | {"events": events[name]} for name, id in runs.items()}
    print(json.dumps(output | {"evals": [_cli("evals", listed["id"]) for listed in _cli("evals")]}))
