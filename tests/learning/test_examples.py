"""Choosing examples, and guarding against their values. No test here needs a server."""

import pytest

from hardwon.core.chain import Step
from hardwon.core.position import Position
from hardwon.core.records import Example, ExampleCall
from hardwon.learning import copy_guard
from hardwon.learning.example_selection import ExampleLimits, choose_examples, labels_of
from hardwon.learning.examples import answer_key, subject


def candidate(score, request, answer, time="1"):
    example = Example(id=request, scope="team", request=request, answer=answer)
    return score, {"content": example.model_dump_json(), "time": time}


def chosen(*candidates, count=4, tokens=2000):
    return [example.answer for example in choose_examples(candidates, ExampleLimits(count, tokens, 0.5))]


def test_the_nearest_example_must_reach_the_threshold_and_comes_last():
    assert chosen(candidate(0.49, "a", "A")) == []
    assert chosen(candidate(0.55, "a", "A"), candidate(0.45, "b", "B"), candidate(0.35, "c", "C")) == ["B", "A"]


def test_examples_that_agree_outrank_one_that_is_slightly_nearer():
    assert chosen(candidate(0.8, "a", "odd"), candidate(0.78, "b", "B"), candidate(0.76, "c", "B")) == ["odd", "B", "B"]


def test_a_label_that_resembles_the_request_ranks_higher_but_cannot_pass_the_threshold():
    near = [candidate(0.8, "a", "card_fee"), candidate(0.78, "b", "lost_card")]
    resemblance, limits = {"card_fee": 0.3, "lost_card": 0.6}, ExampleLimits(4, 2000, 0.5)
    assert labels_of(near) == ["card_fee", "lost_card"] and labels_of([*near, candidate(0.7, "c", "long " * 20)]) == []
    ranked = choose_examples(near, limits, resemblance)
    assert [(example.answer, example.score) for example in ranked] == [("card_fee", 0.8), ("lost_card", 0.78)]
    assert choose_examples([candidate(0.49, "a", "lost_card")], limits, resemblance) == []


def test_the_example_for_this_very_request_is_never_outvoted():
    others = [candidate(0.97, f"near {number}", "lost_card") for number in range(8)]
    resemblance = {"lost_card": 0.8, "escalate": 0}
    ranked = choose_examples([candidate(1, "same", "escalate"), *others], ExampleLimits(3, 2000, 0.5), resemblance)
    assert [example.answer for example in ranked] == ["lost_card", "lost_card", "escalate"]


def test_an_answer_is_the_same_as_plain_text_and_as_json():
    def key(answer):
        return answer_key(Example(id="a", scope="team", request="Route it", answer=answer))

    assert key('"lost_card"') == key("lost_card") != key("other")
    assert key('{"a": 1, "b": 2}') == key('{"b":2,"a":1}')


def test_the_newest_answer_to_a_request_stands():
    assert chosen(candidate(0.9, "Same", "new", "2"), candidate(0.9, "same ", "old", "1")) == ["new"]


def test_examples_keep_to_their_count_and_their_tokens():
    candidates = candidate(0.9, "a" * 400, "long"), candidate(0.88, "b", "B"), candidate(0.86, "c", "C")
    assert chosen(*candidates, count=2) == ["B", "long"]
    assert chosen(*candidates, tokens=100) == ["C", "B"]


def test_tasks_are_compared_by_what_varies_in_them():
    step = Step(name="a", prompt="Label this ticket: {{ inputs.ticket }}\nBe brief.")
    assert subject(step, Position("s0"), "Label this ticket: It broke\nBe brief.", "Triage") == "It broke"
    assert subject(step, Position("s0"), "Label this ticket: Triage\nBe brief.", "Triage") == "Triage"


@pytest.mark.parametrize(
    ("arguments", "task", "is_refused"),
    [
        ({"order": "A-1042"}, "Refund order 7781", True),
        ({"order": "A-1042"}, "Refund order 1042", False),
        ({"cents": 1250}, "Refund 9 euros", True),
        ({"cents": 1250}, "Refund 12,50 euros", False),
        ({"euros": 12.5}, "Refund 12.50 euros", False),
        ({"items": [{"to": "Ada@example.com"}]}, "Tell Bob", True),
        ({"note": "As in case x7k9"}, "Refund Bob", True),
        ({"order": "A-9999"}, "Refund Bob", False),
        ({"minutes": 60, "at": "2027-03-05 09:00", "urgent": True}, "An hour, tomorrow at nine", False),
    ],
)
def test_a_call_is_refused_for_an_id_or_an_amount_that_only_an_example_has(arguments, task, is_refused):
    used = {"order": "A-1042", "case": "x7k9", "minutes": 60, "at": "2027-03-05 09:00"}
    calls = [ExampleCall(tool="refund", arguments=used, result="Told ada@example.com")]
    example = Example(id="e", scope="team", request="Refund 12.50 euros within an hour", calls=calls, answer="Done")
    copied = copy_guard.copied_values(arguments, [example], [])
    assert (copy_guard.refusal("refund", copied, [task], []) is not None) == is_refused
