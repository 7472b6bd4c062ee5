"""The learning benchmark at a tiny size, with a scripted model and made-up data, through kills."""

import json
import re
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import psutil
import pytest

from hardwon.testing import call
from support.benchmarks import run_benchmark, write_lines
from support.project import until

ROOT = Path(__file__).parents[2]
TOPICS = {"card_arrival": "My card has not arrived", "exchange_rate": "What is the exchange rate for euros"}
EVENTS = [(f"0000000{day}", f"2023-12-0{day} 09:00:00") for day in (1, 4, 5)]


def write_data(project):
    lines = partial(write_lines, project)
    splits = {"learn": ["", ", please", " today"], "dev": [" now"]}
    banking = [(split, end, label) for split, ends in splits.items() for end in ends for label in TOPICS]
    lines(
        "banking77.jsonl",
        [{"split": split, "text": TOPICS[label] + end, "label": label} for split, end, label in banking],
    )
    lines("gsm8k.jsonl", [{"question": "A hen lays 3 eggs a day. How many does she lay in a week?"}])
    task = {"split": "learn", "domain": "calendar", "template": "cancel"}
    deletions = [(start[:10], {"tool": "calendar.delete_event", "arguments": {"event_id": id}}) for id, start in EVENTS]
    lines(
        "workbench/tasks.jsonl",
        [task | {"query": f"Cancel my meeting on {day}", "actions": [a]} for day, a in deletions],
    )
    table = "".join(f"{id},sync,ada@example.com,{start},30\n" for id, start in EVENTS)
    project.write(
        "data/workbench/calendar_events.csv", f"event_id,event_name,participant_email,event_start,duration\n{table}"
    )
    project.write("data/workbench/email_addresses.csv", "ada@example.com\n")


def imitator(request):
    """Act as a model that is right only with an example or a hint, and otherwise cancels the wrong meeting."""
    asked_at = max(index for index, message in enumerate(request.messages) if message["role"] == "user")
    task, results = request.messages[asked_at]["content"], request.messages[asked_at + 2 :: 2]
    examples = [message["content"] for message in request.messages[:asked_at] if message["role"] == "assistant"]
    if not request.tools:
        return examples[-1] if examples else "Card arrival."
    if not results:
        day = re.search(r"2023-12-\d\d", task)[0] if examples or "Hint" in task else "2023-12-04"
        return call("search_events", time_min=day, time_max=day)
    return "Done." if len(results) > 1 else call("delete_event", event_id=re.search(r"\d{8}", request.last)[0])


def test_the_benchmark_reports_what_corrections_gain(project, model):
    write_data(project)
    model.script(imitator)
    options = f"--data data --folder kept --split dev --learn 2 --parts corrections --home {project.stack.home}"
    run_benchmark(project, f"learning {options} --model scripted --base-url {model.url}")
    summary = json.loads((project.folder / "kept/summary-dev.json").read_text())
    assert [summary[f"Banking77, {name}"]["scores"] for name in ("without", "corrections")] == [[1, 0], [1, 1]]


@pytest.mark.large
@pytest.mark.timeout(900)
def test_the_benchmark_goes_on_after_kills_and_reports_each_gain(project, model):
    def start():
        options = ["--data", "data", "--folder", "kept", "--split", "dev", "--learn", "6", "--home", project.stack.home]
        command = [
            sys.executable,
            ROOT / "benchmarks/learning.py",
            *options,
            "--model",
            "scripted",
            "--base-url",
            model.url,
        ]
        return subprocess.Popen(command, cwd=project.folder, env=project.environment(PYTHONPATH=str(ROOT / "tests")))

    write_data(project)
    model.script(imitator)
    for requests, with_its_command in ((3, True), (8, False), (29, True)):
        benchmark = start()
        until(lambda: len(model.requests) >= requests or benchmark.poll() is not None, 400)  # noqa: B023
        for process in [benchmark, *(psutil.Process(benchmark.pid).children() if with_its_command else ())]:
            process.kill()
        benchmark.wait()
    assert start().wait() == 0

    summary = json.loads((project.folder / "kept/summary-dev.json").read_text())
    assert {
        name: line["scores"] for name, line in summary.items() if re.search("s$|without$|practice$|nothing", name)
    } == {
        "Banking77, without": [1, 0],
        "Banking77, corrections": [1, 1],
        "Banking77, thumbs": [1, 0],
        "Calendar, doing nothing": [0],
        "Calendar, without": [0],
        "Calendar, with practice": [1],
        "Calendar, harmful without": [1],
        "Calendar, harmful with practice": [0],
    }
    assert summary["Banking77, corrections, copying the nearest"]["scores"] == [1, 1]
    assert summary["Banking77, corrections"]["against without"][0] == 50
    assert [line["changed"] for name, line in summary.items() if name.startswith("GSM8K")] == [[0]] * 8
    evals = json.loads(subprocess.check_output([sys.executable, "-m", "hardwon", "evals", "--json"], cwd="kept"))
    assert set(Counter(one["source"] for one in evals).values()) == {1}
    assert 41 <= len(model.requests) <= 43  # each kill of a command may cut one call short
