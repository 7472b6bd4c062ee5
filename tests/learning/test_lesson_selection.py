"""Choosing among scored candidates. No test here needs a server."""

from hardwon.learning.lesson_selection import choose_approach, choose_lessons

THRESHOLD = 0.6


def failure(id, score, **fields):
    return score, {"id": id, "cluster": id, **fields}


def chosen(*candidates):
    return list(choose_lessons(list(candidates), THRESHOLD))


def test_no_lesson_is_given_unless_the_best_reaches_the_threshold():
    assert chosen(failure("a", 0.59), failure("b", 0.58)) == []


def test_a_close_runner_up_is_given_though_it_is_below_the_threshold():
    assert chosen(failure("best", 0.65), failure("close", 0.55), failure("far", 0.45)) == ["best", "close"]


def test_a_cluster_gives_one_lesson_and_a_search_three():
    others = [failure(id, 0.8) for id in "bcd"]
    assert chosen(failure("a", 0.9), failure("again", 0.85, cluster="a"), *others) == ["a", "b", "c"]


def test_a_lesson_that_has_helped_ranks_above_a_slightly_better_match():
    assert chosen(failure("untested", 0.82), failure("proven", 0.8, tested=20, recurred=0)) == ["proven", "untested"]


def test_an_approach_must_match_more_closely_than_a_lesson():
    success = {"id": "success-1", "executionId": "exec-1-aaaaaa", "sequence": ["search", "refund"]}
    assert choose_approach([(0.65, success)], THRESHOLD) is None
    assert choose_approach([(0.75, success)], THRESHOLD).tools == ["search", "refund"]
