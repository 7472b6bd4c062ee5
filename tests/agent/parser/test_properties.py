import json

import pytest
from hypothesis import given, settings, strategies as st

from hardwon.agent.parser import Action, Answer, parse_reply, strip_reasoning

TOOLS = ["search", "get-weather", "files.read", "Ask a colleague"]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

FRAGMENTS = [
    *("Thought:", "Action:", "Action Input:", "Observation:", "FINAL ANSWER:", "Tool:", "Input:", "None"),
    *("search", "search(", "q=", '{"action":', '"search"', "<tool_call>", "<think>", "</think>", "</s>"),
    *("```", "**", "\r\n", *"\n\n  ()[]{}\"'`\\,:"),
]
soup = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=25).map("".join)
words = st.from_regex(r"[a-z0-9é北]{1,8}( [a-z0-9+/]{1,8}){0,3}", fullmatch=True)
styles = st.sampled_from(
    ["{}: {}", "**{}:** {}", "**{}**: {}", "**{}: {}**", "### {}:\n{}", "- {} 1: {}", "  {}：{}", "1. {}: {}"]
)
cases = st.sampled_from([str, str.upper, str.lower])
frames = st.sampled_from(
    ["{}", "```\n{}\n```", "Sure!\n\n{}\n", "<think>\nFINAL ANSWER: no\n</think>\n{}", "{}<|im_end|>"]
)
newlines = st.sampled_from(["\n", "\r\n", "\n\n"])


@seeded
@given(soup)
def test_any_text_gives_a_well_formed_result(text):
    result = parse_reply(text, TOOLS)
    if isinstance(result, Action):
        assert result.tool
        assert result.text
        assert result.text in text
    elif result is not None:
        assert result.answer == result.answer.strip() != ""
    assert strip_reasoning(text) in text


@seeded
@given(st.sampled_from(TOOLS), words, styles, cases, frames, newlines, st.booleans())
def test_deviations_combine_in_an_action(tool, value, style, case, frame, newline, invents):
    lines = [("Thought", "Look."), ("Action", case(tool)), ("Action Input", value)]
    lines += [("Observation", "invented"), ("Final Answer", "invented")] * invents
    result = parse_reply(frame.format(newline.join(style.format(case(k), v) for k, v in lines)), TOOLS)
    assert (result.tool, result.input) == (tool, value)
    assert "invented" not in result.text
    assert parse_reply(result.text, TOOLS) == result


@seeded
@given(words, styles, cases, frames, newlines)
def test_deviations_combine_in_an_answer(value, style, case, frame, newline):
    lines = [("Thought", "Done."), ("Final Answer", value)]
    reply = frame.format(newline.join(style.format(case(k), v) for k, v in lines))
    assert parse_reply(reply, TOOLS) == Answer(value)


@seeded
@given(
    st.dictionaries(st.sampled_from("abc"), soup | st.integers() | st.booleans(), min_size=1),
    st.sampled_from(
        [
            "Action: search\nAction Input: ARGS\nObservation: x",
            "Action: search(ARGS)",
            '<tool_call>{"name": "search", "arguments": ARGS}</tool_call>',
            'Action:\n```json\n{"action": "search", "action_input": ARGS}\n```',
        ]
    ),
)
def test_json_arguments_survive_whatever_they_hold(arguments, frame):
    result = parse_reply(frame.replace("ARGS", json.dumps(arguments)), TOOLS)
    assert (result.tool, json.loads(result.input)) == ("search", arguments)


@pytest.mark.parametrize("brackets", ["[]", "()", ('{"a":', "}")])
def test_deep_nesting_is_passed_on_as_text(brackets):
    nested = brackets[0] * 20_000 + "1" + brackets[1] * 20_000
    assert parse_reply(f"Action: search\nAction Input: {nested}", TOOLS).input == nested
    assert parse_reply(f"Action: search(q={nested})", TOOLS).input == f"q={nested}"
    assert parse_reply(f'{{"action": "search", "action_input": {nested}}}', TOOLS) is None


@pytest.mark.parametrize("noise", ["Thought: hm\n", "Action: None\nAction Input: x\n", '{"a": [\n', "Action:\n"])
def test_an_action_is_found_after_much_noise(noise):
    result = parse_reply(noise * 3000 + "Action: search\nAction Input: owls\nObservation: birds", TOOLS)
    assert (result.tool, result.input) == ("search", "owls")
