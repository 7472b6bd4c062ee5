"""Whether lessons make the real local model better. docs/learning.md has the method.

make bench-learning DATA=folder
"""

import argparse
import asyncio
import os
import random
import re
import time
from pathlib import Path
from statistics import mean

from office import TOOLS, tasks
from recall import read

from hardwon.cli import logs
from hardwon.evals.numbers import last_in
from hardwon.util import statistics
from hardwon.util.secrets import Scrubber
from support.project import scratch_project
from support.served import finish, served

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SETTINGS = f"""
    scope = "office"
    model = "local"
    local_model = "{LOCAL_MODEL}"

    [models.local]
    max_tokens = 80

    [models.roomy]
    name = "local"
    temperature = 0
"""
TEST_TURNS = 3
LEARNING_TURNS = 4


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
    return "{:.0%} to {:.0%}".format(*statistics.wilson(successes, n))


def bootstrap(statistic, pairs):
    dice = random.Random(1)
    values = sorted(statistic(dice.choices(pairs, k=len(pairs))) for _ in range(4000))
    return f"{statistic(pairs):.2f} ({values[100]:.2f} to {values[3899]:.2f})"


async def run_all(client, requests, **options):
    step = {"name": "clerk", "tools": [tool.name for tool in TOOLS], "temperature": 0}
    return [await finish(client, request, chain={"steps": [step]}, **options) for request in requests]


async def office(project, client, tuning, arms):
    learning, tune, test = tasks()
    chosen = tune if tuning else test
    results = await run_all(client, [task.request for task in learning], max_turns=LEARNING_TURNS)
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
        results = await run_all(client, requests, max_turns=TEST_TURNS, lessons=arm == "ours", learn=False)
        solved = [task.solved_by(result.id) for task, result in zip(chosen, results, strict=True)]
        errors = [len(project.nodes("tool_call", executionId=result.id, status="failed")) for result in results]
        scores[arm] = list(zip(solved, errors, strict=True))
        # Worse than doing nothing: a tool took a call that was not what the task asked for.
        wrong = sum(task.harmed_by(result.id) for task, result in zip(chosen, results, strict=True))
        kinds = {
            kind: sum(s for t, s in zip(chosen, solved, strict=True) if t.effect[0] == kind)
            for kind in dict(t.effect for t in chosen)
        }
        print(
            f"{arm}: {sum(solved)} of {len(chosen)} solved ({wilson(sum(solved), len(chosen))}), "
            f"{wrong} with a wrong effect, {sum(errors)} tool errors, "
            f"{mean(r.usage.input_tokens for r in results):.0f} + {mean(r.usage.output_tokens for r in results):.0f} "
            f"tokens a task, {time.monotonic() - began:.0f} s; {kinds}",
            flush=True,
        )
    for arm in [arm for arm in scores if arm != "none" and "none" in scores]:
        pairs = list(zip(scores["none"], scores[arm], strict=True))
        gain = bootstrap(lambda some: mean(new[0] - old[0] for old, new in some), pairs)
        ratio = bootstrap(lambda some: sum(new[1] for _, new in some) / max(1, sum(old[1] for old, _ in some)), pairs)
        print(f"{arm} against none: share solved {gain}; ratio of tool errors {ratio}", flush=True)


async def gsm8k(client, problems):
    """A problem that is told nothing has the same prompt with lessons as without, so only the others are run."""
    told = []
    for problem in problems:
        recalled = await client.memory.recall(problem["question"])
        told += [problem] if recalled.lessons or recalled.approach else []
    print(f"GSM8K: {len(told)} of {len(problems)} problems are given a lesson or an approach", flush=True)
    for lessons in (False, True) if told else ():
        results = [await finish(client, p["question"], model="roomy", lessons=lessons, learn=False) for p in told]
        right = sum(last_in(r.answer or "") == last_in(p["answer"]) for r, p in zip(results, told, strict=True))
        print(
            f"of those, {right} are right {'with' if lessons else 'without'} ({wilson(right, len(told))})", flush=True
        )


async def measure(project, options, problems):
    async with served(project, *TOOLS) as client:
        await office(project, client, options.tuning, options.arms.split(","))
        await gsm8k(client, problems)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tuning", action="store_true", help="use the tuning tasks, and leave the test tasks unseen")
    parser.add_argument("--arms", default="none,ours,keywords")
    options = parser.parse_args()
    problems = read(options.data / "gsm8k.jsonl")
    logs.set_up(Scrubber(), "plain")
    with scratch_project("") as project:
        os.environ.update(project.env)
        project.stack.start_model(LOCAL_MODEL)
        project.configure(SETTINGS)
        asyncio.run(measure(project, options, problems))


if __name__ == "__main__":
    main()
