"""Replies that finish, or that say nothing usable. The replies are model-written and model-labelled."""

import pytest

from hardwon.agent.parser import Answer, parse_reply, strip_reasoning

TOOLS = ["search", "calculator"]


@pytest.mark.parametrize(
    "reply",
    [
        "final_answer:Oslo",
        "FinalAnswer ： Oslo\r\n",
        "### Final Answer\n\nOslo",
        "## Final Answer\nFINAL ANSWER: Oslo",
        "***Final Answer:*** Oslo",
        "4. __Final answer: Oslo__",
        "**FINAL ANSWER:**\nOslo",
        "Thought: Done. **Final Answer:** Oslo",
        "Thought: I know it FINAL ANSWER: Oslo",
        "Here is the final answer: Oslo",
        "Thought: I now know the final answer: FINAL ANSWER: Oslo",
        "Thought: I now know the final answer: a city.\nFINAL ANSWER: Oslo",
        "Thought: Easy.\nAnswer: Oslo",
        'Thought: No need for "Action: search Action Input: Norway".\nFINAL ANSWER: Oslo',
        "Thought: I considered Action: search but I know this.\nFINAL ANSWER: Oslo",
        "Action: N/A\nAction Input: N/A\nFINAL ANSWER: Oslo",
        "Action: None (no tool needed)\nObservation: none\nFINAL ANSWER: Oslo",
        "Action: No action required.\nAction Input:\nFINAL ANSWER: Oslo",
        "Action: Reply to the user directly\nFINAL ANSWER: Oslo",
        "Action:\nFINAL ANSWER: Oslo",
        "Action: search is not needed.\nFINAL ANSWER: Oslo",
        "Action: FINAL ANSWER: Oslo",
        "Action: Final Answer\nFINAL ANSWER: Oslo",
        "Action:\nFinal Answer\nAction Input: Oslo",
        'Action: `final_answer`\nAction Input: "Oslo"',
        "Action 3: Finish[Oslo]",
        'final_answer("Oslo")',
        '{"thought": "Easy.", "final_answer": "Oslo"}',
        '```json\n{"action": "final_answer", "action_input": "Oslo"}\n```',
        '{"name": "Norway", "capital": "Oslo"}\nFINAL ANSWER: Oslo',
        "```markdown\n**FINAL ANSWER: Oslo**\n```\nAnything else?",
        "```\nThought: Done.\n```\nFINAL ANSWER: Oslo",
        "```FINAL ANSWER: Oslo```",
        "FINAL ANSWER: Oslo </s>",
        "FINAL ANSWER: Oslo<end_of_turn>\n<eos>\n",
        "[THINK]\nAction: search\nAction Input: Norway\n[/THINK]FINAL ANSWER: Oslo",
    ],
)
def test_ways_to_give_one_answer(reply):
    assert parse_reply(reply, TOOLS) == Answer("Oslo")


@pytest.mark.parametrize(
    "answer",
    [
        "**Oslo**",
        '"Oslo"',
        '{"action": "search", "action_input": "x"}',
        "Write this:\nAction: search\nAction Input: owls",
        'Call it so:\nsearch("owls")',
        "Observation: the sky is blue.\nThought: it is day.",
        "```python\nprint(1)\n```",
        "Wrap it in <think> and </think> tags.",
        "Close the block with </think> and go on.",
        "Like so:\n```\n</think>\n```",
        "ChatML ends a turn with <|im_end|>",
        "It was <s>ten</s>",
    ],
)
@pytest.mark.parametrize("frame", ["FINAL ANSWER: {}", "Thought: Done.\n**Final Answer:**\n{}\n"])
def test_an_answer_is_kept_as_written(frame, answer):
    assert parse_reply(frame.format(answer), TOOLS) == Answer(answer)


def test_a_fenced_reply_keeps_the_fences_inside_its_answer():
    assert parse_reply("```\nFINAL ANSWER: Run:\n```sh\nls\n```\n```", TOOLS) == Answer("Run:\n```sh\nls\n```")


@pytest.mark.parametrize(
    "reply",
    [
        " \n\t",
        "```\n```",
        "Action:",
        "Action:\nAction Input: owls",
        "Action: none\nAction Input: none",
        "Action: Final Answer\nAction Input:",
        "**FINAL ANSWER:**",
        "```\nFINAL ANSWER:\n```",
        "FINAL ANSWER: <|im_end|>",
        "Thought: I must not write FINAL ANSWER: until I know.",
        "Thought: I should write `FINAL ANSWER: x` at the end.",
        "Thought: I cannot give the final answer: I lack the date.",
        "Transaction: search\nReaction: none",
        "Tool: search(input: string) -> string\nDescription: Finds things.",
        'I could call search("owls") for this.',
        'search("owls") would find it.',
        'print("owls")',
        '{"name": "search", "description": "Finds things."}',
        'Action:\n{"action": "search", "action_input": "cut o',
        "<think>\nFINAL ANSWER: 4\n</think>",
        "Hm.\n<think>\nFINAL ANSWER: 4",
        "Action: search\nAction Input: draft\n</think>\nI am not sure.",
    ],
)
def test_a_reply_with_no_action_or_answer_is_none(reply):
    assert parse_reply(reply, TOOLS) is None


def test_each_result_has_only_its_own_attributes():
    assert not hasattr(parse_reply("FINAL ANSWER: 4", TOOLS), "tool")
    assert not hasattr(parse_reply("Action: search", TOOLS), "answer")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>Hm.</think>\n\nOslo", "Oslo"),
        ("\n<thinking>a</thinking><think>b</think>Oslo<|im_end|>\n<|endoftext|>", "Oslo"),
        ("<think>I end with `</think>` later.</think>Oslo", "Oslo"),
        ("<think>Hm.</think>Use </think> to close.", "Use </think> to close."),
        ("Hm, Norway.\n</think>\n\nOslo", "Oslo"),
        ("<think>Still going", ""),
        ("<|eot_id|>", ""),
    ],
)
def test_strip_reasoning_removes_what_the_template_leaked(text, expected):
    assert strip_reasoning(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "    indented code\n",
        "Models put <think> before their reasoning.",
        "Use <think>like this</think> in a prompt.",
        "`<think>` opens the block.",
        "It ends at </think>, and the answer follows.",
        "The closing tag is:\n\n</think>\n\nNothing else.",
        "The token <|im_end|> ends a turn.",
        "The stop token is <|im_end|>",
        "Stop on `</s>`",
        "<s>ten</s>",
    ],
)
def test_strip_reasoning_leaves_an_ordinary_answer_alone(text):
    assert strip_reasoning(text) == text
