import pytest

from hardwon import tool
from hardwon.agent.arguments import read_value
from hardwon.agent.response import Reply, parse_response
from hardwon.core.records import Usage


def one_text(code: str, exact: bool = False): ...


def one_number(count: int): ...


def one_mapping(fields: dict[str, int]): ...


def nothing(): ...


def read(content, protocol):
    return parse_response(Reply(content, [], None, "stop", Usage()), protocol, {"one_text": tool(one_text).spec}, 0, 0)


@pytest.mark.parametrize(
    ("function", "written", "arguments"),
    [
        (one_text, "007", {"code": "007"}),
        (one_text, "1.10", {"code": "1.10"}),
        (one_text, "{'code': 'a', 'exact': True}", {"code": "a", "exact": True}),
        (one_number, "count = '7'", {"count": "7"}),
        (one_number, "7", {"count": 7}),
        (one_mapping, '{"a": 1}', {"fields": {"a": 1}}),
        (nothing, "None", {}),
    ],
)
def test_a_text_action_takes_an_object_or_the_bare_value(function, written, arguments):
    reply = Reply(f"Action: {function.__name__}\nAction Input: {written}", [], None, "stop", Usage())
    (request,) = parse_response(reply, "text", {function.__name__: tool(function).spec}, 0, 0).calls
    assert (request.arguments, request.problem) == (arguments, None)


@pytest.mark.parametrize("written", ['{code: "a"}', '{\n  "code": "a"', 'code="a"'])
def test_broken_arguments_are_not_taken_for_a_bare_value(written):
    (request,) = read(f"Action: one_text\nAction Input: {written}", "text").calls
    assert request.problem or request.arguments == {"code": "a"}


@pytest.mark.parametrize("written", ['{city: "Oslo", late: true}', "{'city': 'Oslo', 'late': True,}"])
def test_arguments_may_be_a_literal_of_python_or_javascript(written):
    assert read_value(written) == {"city": "Oslo", "late": True}
