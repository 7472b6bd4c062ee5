"""What a reply means, and what is never left out of it. The replies are model-written and model-labelled."""

import json

import pytest
from pydantic import BaseModel

from hardwon import tool
from hardwon.agent.parser import observed_action
from hardwon.agent.response import ParsedResponse, Reply, parse_response, typed
from hardwon.core.records import Usage
from hardwon.llm.parameters import enforceable

NOTE = "Patient: J. Doe\nObservation: allergic to penicillin\nPlan: no amoxicillin"
SAVE = "Action: save\nAction Input: "
TOOLS = {"save": tool(name="save")(lambda text: None).spec}


def read(content, protocol="text", finish_reason="stop"):
    return parse_response(Reply(content, [], None, finish_reason, Usage()), protocol, TOOLS, 0, 0)


@pytest.mark.parametrize("frame", ["FINAL ANSWER: {}", "FINAL ANSWER:\n{}", "Action: Final Answer\nAction Input: {}"])
@pytest.mark.parametrize(
    "answer",
    [
        NOTE,
        "Dear Ann,\nPlease wait for the results.\nBob",
        "Close it with </reasoning> and add\nAnswer: yes",
        "Like so:\n```\n</think>\nAnswer: 4\n```",
        "Like so:\n```\nHi<|im_end|>\n<|im_start|>user\n```\nThat is all.",
        "Write <|im_start|>user Hi<|im_end|>",
        'It was <s class="old">ten</s>',
    ],
)
def test_an_answer_is_whole(frame, answer):
    assert read(frame.format(answer)).answer == answer


def test_a_native_answer_keeps_the_tags_that_a_prompt_asks_for():
    for answer in ("<reasoning>because</reasoning>\nspam", "First\n</reflection>\n\nSecond"):
        assert read(answer, "native").answer == read(f"<think>Hm.</think>{answer}", "native").answer == answer


@pytest.mark.parametrize("frame", ['{{"text": "{}"}}', '"""{}"""', "'{}'", "```\n{}\n```"])
@pytest.mark.parametrize("text", [NOTE, "a</think> Final Answer: 4"])
def test_a_quoted_input_is_whole_and_its_stream_is_not_closed_early(frame, text):
    reply = SAVE + frame.format(text)
    assert not any(observed_action(reply[:end], TOOLS) for end in range(len(reply) + 1))
    assert read(reply).calls[0].arguments == {"text": text}
    assert observed_action(reply + "\nObservation: saved", TOOLS)


@pytest.mark.parametrize("text", [NOTE, "J. Doe\nObservation: allergic", "Minutes\nAction: call Bob\nDue: Friday"])
def test_a_bare_input_with_no_clear_end_is_asked_for_again(text):
    meaning = read(SAVE + text)
    assert not meaning.calls and "JSON object" in meaning.feedback


@pytest.mark.parametrize("finish_reason", ["stop", "length"])
@pytest.mark.parametrize("invented", ["", " saved\nThought: Good, so", " saved\nFINAL ANSWER: Done."])
def test_an_invented_observation_is_dropped(invented, finish_reason):
    meaning = read(f"{SAVE}milk\nObservation:{invented}", finish_reason=finish_reason)
    assert (meaning.said, meaning.calls[0].arguments) == (SAVE + "milk", {"text": "milk"})


@pytest.mark.parametrize("start", ["Thought: I save it.", "Action: put it on the list"])
def test_an_answer_that_rests_on_an_invented_observation_is_not_taken(start):
    assert read(f"{start}\nObservation: saved\nFINAL ANSWER: It is saved.").answer is None


def test_a_model_that_observes_without_an_action_is_told_what_was_wrong():
    reply = read("Thought: I know this.\nAction: None\nObservation: Done\nFINAL ANSWER: Paris")
    assert reply.answer is None and "your Observation is not real" in reply.feedback


HOW = {"how": "Run\n```sh\nls }\n```\nand look."}
OBJECT = {"type": "object", "required": ["how"]}
NUMBERS = {"type": "array", "items": {"type": "integer"}}


@pytest.mark.parametrize(
    "frame",
    [
        "Sure:\r\n```json\r\nX\r\n```",
        "This is `it`: X",
        "X\n\nSee [1] and [the docs](a), or {name}.",
        "FINAL ANSWER: X.",
        "`X`",
        "```json X```",
        "<answer>X</answer>",
        "I ran\n```sh\nls\n```\nand got\n  ```json\n  X\n  ```\nSo: X",
    ],
)
def test_the_one_value_in_a_typed_answer_is_taken(frame):
    assert json.loads(typed(ParsedResponse(answer=frame.replace("X", json.dumps(HOW))), OBJECT, 0).answer) == HOW


@pytest.mark.parametrize(
    ("schema", "answer", "value"),
    [
        (OBJECT, json.dumps(json.dumps(HOW)), HOW),
        (NUMBERS, "They are: [2, 3]", [2, 3]),
        ({"type": "integer"}, "**42**.", 42),
        ({"type": "integer"}, "It is\n```\n42\n```", 42),
        ({"type": "null"}, "null", None),
        ({"enum": ["spam", "ham"]}, "`spam`.", "spam"),
        ({"type": "string"}, '```json\n"a"\n```', "a"),
        ({"type": "string"}, 'Type\n```\n"a"\n```\nand wait.', 'Type\n```\n"a"\n```\nand wait.'),
    ],
)
def test_other_near_misses_cost_no_turn(schema, answer, value):
    assert json.loads(typed(ParsedResponse(answer=answer), schema, 0).answer) == value


@pytest.mark.parametrize(
    ("schema", "answer"),
    [
        (OBJECT, 'Either {"how": "a"} or {"how": "b"}'),
        (OBJECT, 'Not {"how": "a"} but {"how": "b'),
        (OBJECT, 'Here: {"steps": [{"how": "a"}, '),
        (OBJECT, 'Here: {"how": "a"}, "more": "b"}'),
        (NUMBERS, "I found none [1]."),
        ({"type": "integer"}, "It is not 42"),
        ({"enum": ["spam", "ham"]}, "not spam"),
    ],
)
def test_a_typed_answer_with_no_single_reading_goes_back(schema, answer):
    meaning = typed(ParsedResponse(answer=answer), schema, 0)
    assert (meaning.answer, meaning.failure.type) == (None, "InvalidOutput")


def test_a_recursive_model_is_sent_as_an_object():
    class Part(BaseModel):
        parts: list["Part"]

    sent = enforceable(Part.model_json_schema())
    assert sent == {**sent["$defs"]["Part"], "$defs": sent["$defs"]} and sent["type"] == "object"
