import pytest

from hardwon import tool
from hardwon.agent.response import Reply, parse_response
from hardwon.core.records import Usage


def one_text(code: str, exact: bool = False): ...


def read(content, protocol):
    return parse_response(Reply(content, [], None, "stop", Usage()), protocol, {"one_text": tool(one_text).spec}, 0, 0)


@pytest.mark.parametrize(
    "content",
    [
        '{"name": "one_text", "parameters": {"code": "a"}}',
        'Let me look.\n<tool_call>{"name": "one_text", "arguments": {"code": "a"}}</tool_call>',
        '[TOOL_CALLS][{"name": "one_text", "arguments": {"code": "a"}}]',
        "<tool_call>broken",
        '<function=one_text>{"code": "a"}</function>',
    ],
)
def test_a_call_that_a_server_passes_through_as_content_is_no_answer(content):
    meaning = read(content, "native")
    assert meaning.answer is None
    assert meaning.feedback or [(c.name, c.arguments) for c in meaning.calls] == [("one_text", {"code": "a"})]


@pytest.mark.parametrize(
    "content",
    [
        "<reasoning>because</reasoning>\n<label>spam</label>",
        '{"name": "Ada", "parameters": {}}',
        "Write:\n```\n<tool_call>\n```",
    ],
)
def test_a_native_answer_is_kept_as_written(content):
    assert read(content, "native").answer == content
