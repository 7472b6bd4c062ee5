"""The benchmarks that time runs, each at a tiny size. Only what they count is asserted, and never a time."""

import re

from support.benchmarks import run_benchmark


def test_peers_takes_every_measure_of_hardwon(project):
    output = run_benchmark(project, "peers --smoke --only hardwon --chart chart.svg")
    figures = [line.split(" | ")[1] for line in output.partition("\n\n")[0].splitlines()[2:]]
    assert len(figures) == 6 and all(figure[0].isdigit() for figure in figures), output
    assert "<svg" in (project.folder / "chart.svg").read_text()


def test_alone(project):
    output = run_benchmark(project, "alone help concurrent memory --rounds 1 --concurrent 1 --delay 0 --runs 10")
    assert "`hardwon --help`: " in output and "1 complete in" in output and "10 runs: from" in output


def test_apis(project):
    output = run_benchmark(project, "apis --smoke --providers anthropic")
    assert re.fullmatch(r"anthropic: first request .*; turn 1: .*; turn 2: .* ms\n", output)


def test_batch(project):
    assert re.match(r"2 rows: .* The same command again", run_benchmark(project, "batch --rows 2"))


def test_durability(project):
    output = run_benchmark(project, "durability --smoke long-run capacity cleanup")
    assert "completed, 20 turns" in output and "; 20 in the graph" in output
    assert "'journal objects'" in output and "left: 0 nodes, 0 journals" in output


def test_long_thread(project):
    output = run_benchmark(project, "long_thread --messages 4 --short 2 --window 1")
    assert re.findall(r"(\d) messages: ", output) == ["2", "4"] and "storage ratio" in output


def test_python_chains(project):
    assert "29 effects, 0 repeated" in run_benchmark(project, "python_chains 30")


def test_recovery(project):
    output = run_benchmark(project, "recovery --runs 2")
    assert re.findall(r"2 runs, (.*?): ", output) == ["rebuild", "retry", "one worker finishing the retries"]


def test_waiting(project):
    output = run_benchmark(project, "waiting --runs 10 --seconds 1 --settle 0 --no-graph")
    assert "10 runs waiting, the last 9 begun" in output and "from `send` to the result" in output
