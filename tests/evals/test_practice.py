"""Evals that learn, and measuring what they taught."""

import re

import pytest

import hardwon
from hardwon import Chain, Step
from hardwon.cli import eval_text
from hardwon.testing import call

CARDS = [
    {"request": "My new bank card has not arrived yet", "expected": "card_arrival"},
    {"request": "My new bank card has still not arrived", "expected": "card_arrival"},
]
LABEL = Chain(name="label", steps=[Step(name="label")])


@pytest.fixture(autouse=True)
def by_words(request):
    if "project" in request.fixturenames:
        request.getfixturevalue("project").configure('[learning]\nembeddings = "none"\n')


def shown_answers(request):
    return [message["content"] for message in request.messages if message["role"] == "assistant"]


def copy_an_example(request):
    return next(iter(shown_answers(request)), "no_idea")


def passes(report):
    return [[result.passed for result in case.results] for case in report.cases]


def test_corrections_teach_later_cases_and_never_the_case_itself(project, model, capsys):
    def evaluate(cases, **options):
        return hardwon.evaluate(cases, chains=[LABEL], scope="bank", **options)

    model.script(copy_an_example)
    assert passes(evaluate(CARDS[:1])) == [[False]] and not project.nodes("example_pattern")
    twice = hardwon.evaluate(CARDS[:1], chains=[LABEL, LABEL], scope="bank", learn=True, concurrency=2)
    assert passes(twice) == [[False, False]] and not twice.cases[0].seen
    assert "given to runs in the scope of their case" in capsys.readouterr().err
    assert [example["answer"] for example in project.nodes("example_pattern")] == ["card_arrival"]
    (cluster,) = project.json("failures")
    assert "The answer is not the expected text." in str(cluster) and cluster["count"] == 3

    report = evaluate(CARDS, compare="lessons")
    assert passes(report) == [[False, True]] * 2 and [case.seen for case in report.cases] == [True, False]
    text = eval_text.report(report)
    assert re.search(r"with lessons against without lessons: \+100.0 points \(.+ to \+100.0\)", text)
    assert "The stored examples already had 1 of 2 cases" in text
    assert not any("no_idea" in request.text for request in model.requests)


def test_thumbs_teach_only_right_answers_and_only_to_those_who_may_see_them(project, model, capsys):
    cases = [CARDS[0], {"request": "Why was I charged twice?", "expected": "double_charge"}]
    model.script(lambda request: "card_arrival")
    hardwon.evaluate(cases, chains=[LABEL], learn=True)
    assert "2 of 2 cases name no scope" in capsys.readouterr().err and not project.nodes("example_pattern")

    report = hardwon.evaluate(cases, chains=[LABEL], learn=True, thumbs_only=True, share=True, attempts=2)
    assert (report.variants[0].practice.runs, report.variants[0].practice.passed) == (1, 0)
    assert [example["answer"] for example in project.nodes("example_pattern")] == ["card_arrival"]
    assert not any("double_charge" in request.text for request in model.requests)
    hardwon.run(CARDS[1]["request"], chain=LABEL, scope="elsewhere")
    assert shown_answers(model.requests[-1]) == ["card_arrival"]


def test_practice_keeps_the_calls_that_pass_without_the_hint_and_is_not_paid_for_twice(project, model):
    @hardwon.tool(idempotent=True)
    def find(name: str) -> str:
        """Find a person's meeting."""
        return "Its id is E-7731."

    @hardwon.tool
    def cancel(id: str) -> str:
        """Cancel a meeting."""
        return "Cancelled."

    def script(request):
        task = next(message["content"] for message in reversed(request.messages) if message["role"] == "user")
        if "Hint" not in task:
            return "I cannot."
        steps = [call("find", name="Ada")] if "Look such a value up" in task else []
        return [*steps, call("cancel", id="E-7731"), "Done."][len(request.results)]

    def cancelled(answer, case, calls):
        if len(calls) == 2 and not repaired:
            raise RuntimeError("not yet")
        return ("cancel", {"id": "E-7731"}) in [(each.name, each.arguments) for each in calls], "Nothing was cancelled."

    def evaluate():
        cases = [{"request": "Cancel my meeting with Ada", "expected": "Cancelled E-7731"}]
        return hardwon.evaluate(cases, scorer=cancelled, learn=True, attempts=4, **options | {"chains": [chain]})

    chain = Chain(name="diary", steps=[Step(name="diary", tools=["find", "cancel"])])
    options, repaired = {"tools": [find, cancel], "scope": "office"}, False
    model.script(script)
    with pytest.raises(hardwon.EvalPaused, match="not yet"):
        evaluate()
    assert not project.nodes("example_pattern")
    repaired = True
    report = evaluate()

    practice = report.variants[0].practice
    assert passes(report) == [[False]] and (practice.runs, practice.passed, practice.usage.total_tokens) == (2, 1, 75)
    assert (
        len(model.requests) == 6 and "Nothing was cancelled.\nThe right answer is: Cancelled" in model.requests[1].last
    )
    (example,) = project.nodes("example_pattern")
    assert (example["needs"], example["answer"]) == (["cancel", "find"], "Done.")
    hardwon.run("Cancel my meeting with Ada please", chain=chain, **options)
    assert "Its id is E-7731." in model.requests[-1].text and "hint" not in model.requests[-1].text.lower()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attempts": 2}, "Add --learn"),
        ({"thumbs_only": True}, "Add --learn"),
        ({"learn": True, "attempts": 11}, "attempts"),
        ({"compare": "models"}, "Choose from: lessons"),
        ({"compare": "lessons", "lessons": False}, "no --no-lessons"),
        ({"compare": "lessons", "models": ["a", "b"]}, "one chain and one model"),
    ],
)
def test_mistakes_are_found_before_anything_starts(offline, options, message):
    with pytest.raises(hardwon.UsageError, match=message):
        hardwon.evaluate(CARDS, **options)
