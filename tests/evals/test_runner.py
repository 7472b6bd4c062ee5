"""Evals from end to end, on the real stack."""

import asyncio
import json
import re
import threading
from collections import Counter

import pytest

import hardwon
from hardwon import Chain, Step
from hardwon.client import erasing
from hardwon.evals import cancellation
from hardwon.testing import call, error
from support.project import until
from support.served import histories, history_bytes

BY_WORDS = '[learning]\nembeddings = "none"\n'
"""Or each eval would load the embedding model anew."""


@pytest.fixture(autouse=True)
def by_words(project):
    project.configure(BY_WORDS)


def doubles(count):
    return [{"request": f"Double the secret {n}", "expected": 2 * n} for n in range(1, count + 1)]


def asked(request):
    return int(re.search(r"secret (\d+)", request.last)[1])


def write_cases(project, cases):
    project.write("cases.jsonl", "".join(json.dumps(case) + "\n" for case in cases))


def evals_folder(project):
    return project.journal.parent / "evals"


async def test_two_prompts_are_compared_through_a_kill_and_nothing_finished_is_paid_for_twice(project, model):
    prices = "[models.gpt-4o]\ninput_price = 1000\noutput_price = 2000\n"
    project.configure(f"{BY_WORDS}{prices}[worker]\nhistory_events = 25")
    project.write("chains/old.yaml", "steps: [{name: solve, system: old}]")
    project.write("chains/new.yaml", "steps: [{name: solve, system: new}]")
    write_cases(project, doubles(4))
    killed = threading.Event()

    def script(request):
        variant, number = request.messages[0]["content"], asked(request)
        if number >= 3:
            killed.wait(240)
        wrong = (variant, number) in {("old", 1), ("new", 2), ("new", 4)}
        return "\x1b[2JIt is 0." if wrong else f"It is {2 * number}."

    model.script(script)
    command = ("eval", "cases.jsonl", "--chain", "old", "--chain", "new", "--scorer", "number", "--concurrency", "2")
    first = project.spawn(*command)
    until(lambda: len(model.requests) == 6 or first.popen.poll() is not None, 240)
    first.kill()
    killed.set()
    assert "run the same `hardwon eval` command again" in first.stderr

    done = project.cli(*command, "--max-regressions", "1", status=1)
    id = re.search(r"Going on with (eval-[\w-]+)", done.stderr)[1]
    assert id in first.stderr and "4 of 8 runs finished" in done.stderr
    assert Counter(map(asked, model.requests)) == {1: 2, 2: 2, 3: 4, 4: 2}  # only those in flight are made again
    assert re.search(r"old +3/4 +75.0% +30.1% to 95.4% +0 +60 +\$0.08 ", done.stdout)
    assert re.search(r"new against old: -25.0 points \(-.*\), no clear difference. Fixed 1, regressed 2.", done.stdout)
    assert re.findall(r"case (\d): Double", done.stdout) == ["2", "4"]
    assert "new regressed on 2, and the limit is 1" in done.stderr and "\x1b" not in done.stdout

    report = project.json("evals", id)
    assert report["status"] == "completed" and report["variants"][1]["change"]["regressions"] == ["2", "4"]
    assert len(project.nodes("chain_execution", status="completed")) == 8
    async with await hardwon.connect() as client:
        own = await histories(client, hardwon.Result(id, id, "completed"))
        of_a_run = await histories(client, await (await client.get(report["cases"][0]["results"][0]["run"])).outcome())
    assert len(own) > 1 and max(len(history.events) for history in own) < 60
    assert not any(b"secret" in history_bytes(history) for history in own + of_a_run)
    assert not any(b"secret" in path.read_bytes() for path in evals_folder(project).rglob("*") if path.is_file())


def test_a_spent_quota_and_a_faulty_scorer_pause_an_eval_and_cost_no_finished_call(project, model):
    @hardwon.tool
    def stamp() -> str:
        """Stamp the form."""
        stamps.append(1)
        return "stamped"

    def evaluate(verdict):
        def right(answer, case):
            return verdict(answer, case)

        chain = Chain(steps=[Step(name="solve", tools=["stamp"])])
        return hardwon.evaluate(doubles(2), chains=[chain], scorer=right, tools=[stamp], concurrency=1)

    stamps = []
    project.configure(f"{BY_WORDS}[models.gpt-4o]\ntimeout = 60")
    model.script([call("stamp"), error(429, "No credit", code="insufficient_quota"), "2", "5"])
    with pytest.raises(hardwon.EvalPaused, match="QuotaExhausted"):
        evaluate(lambda answer, case: True)
    with pytest.raises(hardwon.EvalPaused, match="Case 1: the scorer raised KeyError: 'rubric'"):
        evaluate(lambda answer, case: case.fields["rubric"])
    project.configure(f"{BY_WORDS}[models.gpt-4o]\ntimeout = 900")
    report = evaluate(lambda answer, case: int(answer) == case.expected)

    (variant,) = report.variants
    assert [case.results[0].passed for case in report.cases] == [True, False]
    assert (len(model.requests), stamps, variant.errors, variant.usage.total_tokens) == (4, [1], {}, 45)
    assert report.problems() == [] and "below 0.8" in report.problems(min_pass=0.8)[0]


def test_a_changed_scorer_judges_the_earlier_answers_too_and_no_run_is_repeated(project, model):
    def evaluate(slack, status):
        project.write("leeway.py", f"SLACK = {slack}")
        command = ("eval", "cases.jsonl", "--scorer", "scoring.py:near", "--concurrency", "1", "--json")
        return project.cli(*command, status=status)

    near = "def near(answer, case):\n    return abs(int(answer) - case.expected) <= SLACK\n"
    project.write("scoring.py", f"from leeway import SLACK\n{near}")
    project.write("cases.jsonl", "\n".join(map(json.dumps, doubles(3))))
    model.script(["3", "7", *[error(429, "No credit", code="insufficient_quota")] * 2, "6"])
    assert "QuotaExhausted" in evaluate("100", 1).stderr
    assert "scored again" not in evaluate("100", 1).stderr
    faulty = evaluate("None", 1).stderr
    assert "scored again" in faulty and "the scorer raised TypeError" in faulty
    report = json.loads(evaluate("1", 0).stdout)
    assert [case["results"][0]["passed"] for case in report["cases"]] == [True, False, True]
    assert len(model.requests) == 5


async def test_an_eval_teaches_only_if_asked_and_is_erased_like_other_runs(project, model):
    @hardwon.tool(idempotent=True)
    def order(number: str) -> str:
        """Look up an order."""
        if not number.startswith("A-"):
            raise hardwon.ToolError("An order number starts with A-.")
        return "shipped"

    def script(request):
        if not request.results:
            return call("order", number="7")
        return "shipped" if request.results[-1] == "shipped" else call("order", number="A-7")

    def evaluate(**options):
        return hardwon.evaluate([{"request": "Where is my order 7?", "expected": "shipped"}], tools=[order], **options)

    model.script(script)
    async with await hardwon.connect() as client:
        quiet = evaluate()
        assert not project.json("lessons", "Where is my order 7?")
        taught = evaluate(learn=True)
        clusters = project.nodes("failure_cluster")
        model.requests.clear()
        last = evaluate()
        assert "LESSONS FROM PAST FAILURES" in model.requests[0].text
        assert project.nodes("failure_cluster") == clusters

        assert (await cancellation.forget(client, quiet.id)).journals == 1
        await erasing.forget(client, last.cases[0].results[0].run)
        assert {path.name for path in evals_folder(project).iterdir()} == {taught.id, last.id}
        assert [run["id"] for run in project.nodes("chain_execution")] == [taught.cases[0].results[0].run]
    (case,) = project.json("evals", last.id)["cases"]
    assert (case["request"], case["expected"], case["results"][0]["answer"]) == (None, None, None)

    project.configure('[retention]\nexecutions = "0s"')
    async with await hardwon.connect() as client:
        await erasing.cleanup(client)
    assert not [*evals_folder(project).iterdir(), *project.journal.iterdir()]


async def test_cancelling_an_eval_ends_its_runs_and_reports_what_was_finished(project, model):
    released = threading.Event()
    model.script(lambda request: "2" if asked(request) == 1 else str(released.wait(120)))
    serving = asyncio.create_task(asyncio.to_thread(hardwon.evaluate, doubles(5), concurrency=1))
    await asyncio.to_thread(until, lambda: len(model.requests) == 2)
    (id,) = (path.name for path in evals_folder(project).iterdir())
    async with await hardwon.connect() as client:
        with pytest.raises(hardwon.HardwonError, match="has not ended"):
            await cancellation.forget(client, id)
    project.cli("cancel", id)
    report = await serving
    released.set()

    assert (report.status, report.finished, len(model.requests)) == ("cancelled", 1, 2)
    assert "cancelled, with 1 of 5 runs finished" in report.problems()[0]
    assert [run["status"] for run in project.nodes("chain_execution")] == ["completed", "cancelled"]
