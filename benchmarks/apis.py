"""What a turn takes through each API, with a model and a tool that answer at once, and 4 KB in each result.

`--providers none` names no provider, which is all that 0.1 can run.
"""

import argparse
import time
from itertools import pairwise
from statistics import median

import psutil

from hardwon.testing import ScriptedModel, call, say
from support.project import scratch_project

MODELS = {"none": "small", "openai": "gpt-6.2-sol", "anthropic": "claude-sonnet-5-6"}
PAGE = """
    @tool(idempotent=True)
    def page(number: int) -> str:
        return f"<{number}>".ljust(4096, "x")
"""


def measure(project, model, provider, turns):
    """Return the seconds to the first request, and the time and the worker's CPU time at each request."""
    named = "" if provider == "none" else f'provider = "{provider}"'
    entry = f'[models.m]\n{named}\nname = "{MODELS[provider]}"\nbase_url = "{model.url}"'
    project.tools(PAGE, f'model = "m"\n{entry}')
    readings = []

    def script(request):
        used = psutil.Process(run.popen.pid).cpu_times()
        readings.append((request.time, used.user + used.system))
        model.requests.clear()
        return say("done") if len(readings) == turns else call("page", number=len(readings))

    model.script(script)
    began = time.time()
    run = project.spawn("run", "Read", "--max-turns", str(turns))
    assert run.wait(600) == 0, run.stderr
    return readings[0][0] - began, readings


def around(runs, turn):
    """Return the median time and the mean CPU time of the twenty turns around one, in milliseconds."""
    pairs = [pair for _, readings in runs for pair in pairwise(readings[turn - 10 : turn + 11])]
    took = median(later[0] - earlier[0] for earlier, later in pairs)
    cpu = sum(later[1] - earlier[1] for earlier, later in pairs) / len(pairs)
    return f"turn {turn}: {took * 1000:.1f} ms, CPU {cpu * 1000:.1f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--providers", nargs="+", default=list(MODELS), choices=MODELS)
    providers = parser.parse_args().providers
    with ScriptedModel() as model, scratch_project(model.url) as project:
        measure(project, model, providers[0], 100)  # warms the servers
        for provider in providers:
            short = [measure(project, model, provider, 31) for _ in range(9)]
            long = [measure(project, model, provider, 411)]
            first = median(seconds for seconds, _ in short)
            print(f"{provider}: first request {first:.2f} s; {around(short, 20)}; {around(long, 400)}", flush=True)


if __name__ == "__main__":
    main()
