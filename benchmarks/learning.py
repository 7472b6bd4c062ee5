"""Whether lessons make the real local model better. docs/learning.md has the method.

make bench-learning DATA=folder
"""

import argparse
import asyncio
import math
import os
import random
import re
import time
from pathlib import Path
from statistics import mean

from gsm8k import last_number
from office import TOOLS, tasks
from recall import read

from hardwon.cli import logs
from hardwon.core.text import Scrubber
from hardwon.stack.cache import Cache
from hardwon.stack.local import DEFAULT_MODEL, default_cache, model_name
from hardwon.stack.model_server import ModelServer
from support.project import scratch_project
from support.served import finish, served

AT_ONCE = 4
SETTINGS = """
    model = "small"

    [models.small]
    name = "{name}"
    base_url = "{url}"
    protocol = "text"
    temperature = 0
    max_tokens = 120
    context_window = 8192
"""


class BatchingServer(ModelServer):
    def environment(self, port):
        return super().environment(port) | {"OLLAMA_NUM_PARALLEL": str(AT_ONCE)}


def keyword_advice(request, failures):
    """The baseline: the three latest failures whose request shares a word of four letters or more, with no cure."""
    wanted = set(re.findall(r"[a-z]{4,}", request.lower()))
    similar = [f for f in failures if wanted & set(re.findall(r"[a-z]{4,}", f["taskDescription"].lower()))][:3]
    items = [
        f"{n}. ⚠️ Previous failure: {f['errorMessage']}\n"
        f"   Lesson: Failed when: {f['errorMessage']}. Context: {f['context']}\n"
        for n, f in enumerate(similar, 1)
    ]
    warning = "**Important**: Review these failures and avoid similar mistakes."
    return "\n".join(["## ⚠️ LESSONS FROM PAST FAILURES\n", *items, warning, "", ""]) if items else ""


def wilson(successes, n):
    rate, z = successes / n, 1.96
    margin = z * math.sqrt(rate * (1 - rate) / n + z * z / (4 * n * n))
    return "{:.0%} to {:.0%}".format(*((rate + z * z / (2 * n) + sign * margin) / (1 + z * z / n) for sign in (-1, 1)))


def bootstrap(statistic, pairs):
    dice = random.Random(1)
    values = sorted(statistic(dice.choices(pairs, k=len(pairs))) for _ in range(4000))
    return f"{statistic(pairs):.2f} ({values[100]:.2f} to {values[3899]:.2f})"


async def run_all(client, requests, at_once=AT_ONCE, **options):
    slots = asyncio.Semaphore(at_once)

    async def run(request):
        async with slots:
            return await finish(client, request, **options)

    return await asyncio.gather(*map(run, requests))


async def office(project, client, tuning, arms):
    learning, tune, test = tasks()
    chosen = tune if tuning else test
    results = await run_all(client, [task.request for task in learning], max_turns=5)
    solved = sum(task.solved_by(result.id) for task, result in zip(learning, results, strict=True))
    failures = await client.graph.query_nodes("failure_pattern", {"teaches": True}, limit=1000)
    cured = sum("solves" in failure for failure in failures)
    print(f"learning: {solved} of {len(learning)} solved; {len(failures)} failures, {cured} with a cure", flush=True)
    scores = {}
    for arm in arms:
        began = time.monotonic()
        requests = [
            (keyword_advice(task.request, failures) if arm == "keywords" else "") + task.request for task in chosen
        ]
        results = await run_all(client, requests, max_turns=5, lessons=arm == "ours", learn=False)
        solved = [task.solved_by(result.id) for task, result in zip(chosen, results, strict=True)]
        errors = [len(project.nodes("tool_call", executionId=result.id, status="failed")) for result in results]
        scores[arm] = list(zip(solved, errors, strict=True))
        kinds = {
            kind: sum(s for t, s in zip(chosen, solved, strict=True) if t.effect[0] == kind)
            for kind in dict(t.effect for t in chosen)
        }
        print(
            f"{arm}: {sum(solved)} of {len(chosen)} solved ({wilson(sum(solved), len(chosen))}), "
            f"{sum(errors)} tool errors, "
            f"{mean(r.usage.input_tokens for r in results):.0f} + {mean(r.usage.output_tokens for r in results):.0f} "
            f"tokens a task, {time.monotonic() - began:.0f} s; {kinds}",
            flush=True,
        )
    for arm in [arm for arm in scores if arm != "none" and "none" in scores]:
        pairs = list(zip(scores["none"], scores[arm], strict=True))
        gain = bootstrap(lambda some: mean(new[0] - old[0] for old, new in some), pairs)
        ratio = bootstrap(lambda some: sum(new[1] for _, new in some) / max(1, sum(old[1] for old, _ in some)), pairs)
        print(f"{arm} against none: share solved {gain}; ratio of tool errors {ratio}", flush=True)


async def gsm8k(client, problems, count):
    recalled = [await client.memory.recall(problem["question"]) for problem in problems]
    told = [bool(found.lessons or found.approach) for found in recalled]
    print(f"GSM8K: {sum(told)} of {len(problems)} problems are told something, {sum(told[:count])} of those run")
    for lessons in (False, True):
        results = await run_all(
            client, [p["question"] for p in problems[:count]], max_turns=5, lessons=lessons, learn=False
        )
        right = sum(last_number(r.answer) == last_number(p["answer"]) for r, p in zip(results, problems, strict=False))
        print(
            f"GSM8K {'with' if lessons else 'without'} lessons: {right} of {count} ({wilson(right, count)})", flush=True
        )


async def measure(project, options, problems):
    async with served(project, *TOOLS) as client:
        await office(project, client, options.tuning, options.arms.split(","))
        if options.gsm8k:
            await gsm8k(client, problems, options.gsm8k)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tuning", action="store_true", help="use the tuning tasks, and leave the test tasks unseen")
    parser.add_argument("--arms", default="none,keywords,ours")
    parser.add_argument("--gsm8k", type=int, default=20, help="how many GSM8K problems to run")
    options = parser.parse_args()
    problems = read(options.data / "gsm8k.jsonl")
    logs.set_up(Scrubber(), "plain")
    with scratch_project("") as project:
        os.environ.update(project.env)
        server = BatchingServer(project.stack.home / "model", Cache(default_cache(), print), DEFAULT_MODEL)
        try:
            url = f"http://127.0.0.1:{server.start().ports[0]}/v1"
            project.configure(SETTINGS.format(name=model_name(DEFAULT_MODEL), url=url))
            asyncio.run(measure(project, options, problems))
        finally:
            server.stop()


if __name__ == "__main__":
    main()
