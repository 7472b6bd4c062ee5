"""What a turn takes through each API, with a model and a tool that answer at once, and 4 KB in each result.

`--baseline PYTHON` also times the hardwon of another environment, such as 0.1, through Chat Completions. All take
turns on the same servers, because a shared machine's speed may drift by more than they differ.
"""

import argparse
import sys
import time
from itertools import pairwise
from statistics import median

import psutil

from hardwon.testing import ScriptedModel, call, say
from support.project import Process, Project, scratch_project

MODELS = {"none": "small", "openai": "gpt-6.2-sol", "anthropic": "claude-sonnet-5-6"}
PAGE = """
    @tool(idempotent=True)
    def page(number: int) -> str:
        return f"<{number}>".ljust(4096, "x")
"""


def model_entry(alias, provider, url):
    named = "" if provider == "none" else f'provider = "{provider}"'
    return f'[models.{alias}]\n{named}\nname = "{MODELS[provider]}"\nbase_url = "{url}"'


def measure(project, python, provider, model, turns):
    """Return the seconds to the first request, and the time and the worker's CPU time at each request."""
    project.tools(PAGE, f'model = "m"\n{model_entry("m", provider, model.url)}')
    readings = []

    def script(request):
        used = psutil.Process(run.popen.pid).cpu_times()
        readings.append((request.time, used.user + used.system))
        model.requests.clear()
        return say("done") if len(readings) == turns else call("page", number=len(readings))

    model.script(script)
    began = time.time()
    command = [python, "-m", "hardwon", "run", "Read", "--max-turns", str(turns)]
    project.processes.append(run := Process(command, project.folder, project.environment()))
    assert run.wait(600) == 0, run.stderr
    return readings[0][0] - began, readings


def around(runs, turn, reach):
    """Return the median time and the mean CPU time of the turns within `reach` of one, in milliseconds."""
    pairs = [pair for _, readings in runs for pair in pairwise(readings[turn - reach : turn + reach + 1])]
    took = median(later[0] - earlier[0] for earlier, later in pairs)
    cpu = sum(later[1] - earlier[1] for earlier, later in pairs) / len(pairs)
    return f"turn {turn}: {took * 1000:.1f} ms, CPU {cpu * 1000:.1f} ms"


def project_beside(project, model):
    """Return another project on the same servers, with a journal of its own, since 0.1 cannot read today's."""
    other = Project(project.folder.with_name("baseline"), project.stack, model.url)
    neo4j = project.stack.neo4j()
    other.processes = project.processes
    other.env |= {"HARDWON_HOME": str(other.folder / "home"), "TEMPORAL_ADDRESS": project.stack.temporal().address}
    other.env |= {"NEO4J_URI": neo4j.uri, "NEO4J_PASSWORD": neo4j.password}
    return other


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", metavar="PYTHON")
    parser.add_argument("--providers", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--smoke", action="store_true", help="one round of a few turns, to check that it all runs")
    given = parser.parse_args()
    near, far, reach, warm_ups, count = (1, 2, 1, 0, 1) if given.smoke else (20, 400, 10, 1, 11)
    with ScriptedModel() as model, scratch_project(model.url) as project:
        subjects = {provider: (project, sys.executable, provider) for provider in given.providers}
        if given.baseline:
            subjects["baseline"] = (project_beside(project, model), given.baseline, "none")
        rounds = [
            {name: measure(*subject, model, near + reach + 1) for name, subject in subjects.items()}
            for _ in range(warm_ups + count)
        ][warm_ups:]
        for name, subject in subjects.items():
            short, long = [each[name] for each in rounds], [measure(*subject, model, far + reach + 1)]
            first = median(seconds for seconds, _ in short)
            turns = f"{around(short, near, reach)}; {around(long, far, reach)}"
            print(f"{name}: first request {first:.2f} s; {turns}", flush=True)


if __name__ == "__main__":
    main()
