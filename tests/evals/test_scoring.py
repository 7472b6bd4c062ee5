"""Scorers, and the intervals."""

from functools import partial
from math import comb

import pytest

from hardwon import UsageError
from hardwon.evals.cases import Case
from hardwon.evals.datasets import DataSet
from hardwon.evals.scorers import ScorerFailed, choose
from hardwon.util.statistics import paired_difference, wilson


async def passes(scorer, expected, answer, decimal_commas=False):
    case = Case("1", "Why?", expected, where="a.csv:2")
    return (await choose(scorer, DataSet("a.csv", [case], decimal_commas)).score(answer, case)).passed


@pytest.mark.parametrize(
    ("scorer", "expected", "right", "wrong"),
    [
        ("exact", "Café au lait", " Cafe\u0301  au lait\n", "café au lait"),
        ("exact", 18, "18.0", "18 eggs"),
        ("exact", "1.10", "1.10", "1.1"),
        ("exact", '{"a": 1, "b": true}', '{"b":true,"a":1.0}', '{"a": 1, "b": 1}'),
        ("exact", False, "false", "0"),
        ("contains", "New  York", "It is in new york.", "York"),
        ("contains", ["tea", 2], "2 cups of Tea", "tea"),
        ("number", "18", "9 * 2 = $18.00.", "18, or rather 19"),
        ("number", "$1,250", "It costs 1,250 dollars", "250"),
        ("number", "Add them.\n#### -3", "x = −3", "pages 2-3"),
        ("number", -5, "a loss: -$5", "5"),
        ("number", 70000, r"\boxed{\$70,\!000}", "70 and 000"),
        ("number", 1000, r"\boxed{1{,}000}", "1{,}00"),
        ("number", -5, "It is –5.", "pages 4–5"),
        ("number", 0, "0", "none"),
        ("number", "50 %", "50%", ".50"),
        ("number", "1E+06", "1,000,000", "1,2,3"),
        ("number", "1 250", "1250", "1"),
        ("number", "9007199254740993", "9007199254740993", "9007199254740992"),
    ],
)
async def test_a_built_in_scorer(scorer, expected, right, wrong):
    assert await passes(scorer, expected, right)
    assert not await passes(scorer, expected, wrong)


async def test_a_decimal_comma_is_read_only_where_it_is_plain():
    assert await passes("number", "1.234,5", "1234.5", decimal_commas=True)
    for expected, commas, message in (("1,5", False, "not a number"), ("1.234", True, "Write 1234 or 1.2340")):
        with pytest.raises(UsageError, match=f"a.csv:2: .*{message}"):
            await passes("number", expected, "1", commas)


async def test_a_function_scores_and_must_give_a_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_scorer.py").write_text("async def ends(answer, case):\n    return answer.endswith(case.expected)")
    assert await passes("own_scorer.py:ends", "b", "ab") and not await passes("own_scorer:ends", "b", "ba")
    for verdict, passed in ((0.7, True), (0.49, False), ((0.5, "Half right."), True), ((False, None), False)):
        assert await passes(lambda answer, case, verdict=verdict: verdict, "a", "a") is passed
    for verdict in (None, 7, -0.1, float("nan"), "no", "1", [1], ("Good.", 1), (1, 2), {"score": 1}):
        with pytest.raises(ScorerFailed, match="Return True or False"):
            await passes(lambda answer, case, verdict=verdict: verdict, "a", "a")


def test_wilson_intervals():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert (wilson(29, 29)[1], wilson(0, 0)) == (1, (0, 1))


@pytest.mark.parametrize("cases", [2, 10, 50])
@pytest.mark.parametrize(("down", "up"), [(0.02, 0.02), (0.05, 0.3), (0.2, 0.2), (0.4, 0.1)])
def test_the_paired_interval_holds_the_true_difference_about_19_times_in_20(cases, down, up):
    held = 0
    for lost in range(cases + 1):
        for gained in range(cases - lost + 1):
            ways, same = comb(cases, lost) * comb(cases - lost, gained), cases - lost - gained
            low, high = paired_difference(lost, gained, cases)
            held += ways * down**lost * up**gained * (1 - down - up) ** same * (low <= up - down <= high)
    assert 0.94 < held < (0.97 if cases == 50 and down > 0.1 else 1.001)


def test_a_scorer_counts_as_unchanged_only_if_its_source_says_all(tmp_path, monkeypatch):
    def plain(answer, case, slack=0):
        return True

    def closure(answer, case):
        return tmp_path.exists()

    def code(scorer):
        return choose(scorer, DataSet("a.csv", [], False)).code

    assert code(plain) == code(plain) != code(lambda answer, case: False)
    assert code(closure) != code(closure)
    assert code(partial(plain, slack=1)) != code(partial(plain, slack=2))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edited_scorer.py").write_text("def right(answer, case):\n    return True\n")
    loaded = code("edited_scorer.py:right")
    (tmp_path / "edited_scorer.py").write_text("def right(answer, case):\n    return False\n")
    assert code("edited_scorer.py:right") == loaded
