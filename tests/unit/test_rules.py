from email.utils import formatdate
from time import time
from typing import Annotated

import pytest
from hypothesis import given, strategies as st
from pydantic import Field

from hardwon import ToolContext, UsageError, tool
from hardwon.agent.arguments import read_value
from hardwon.agent.conversation import Conversation, Exchange, size
from hardwon.agent.response import Reply, parse_response
from hardwon.chains import templates
from hardwon.core.chain import Step
from hardwon.core.records import CallRequest, ContextWindow, ModelCall, StepBegin, Text, ToolCall, Usage
from hardwon.learning.lessons import mask
from hardwon.llm.breaker import COOL_DOWN, THRESHOLD, Breaker
from hardwon.llm.errors import Overflow, Refused, Transient, classify
from hardwon.llm.wire import read_reply
from hardwon.tools.definition import BadArguments
from hardwon.util.secrets import Scrubber, secrets_in
from hardwon.util.text import printable, well_formed

ANY_TEXT = st.text(st.characters(exclude_categories=()))
SENT = {"model": "m", "temperature": 0.1, "tools": [], "max_tokens": 5}


def classified(status, message, headers=None, **fields):
    return classify(status, {"message": message, **fields}, headers or {}, sent=SENT, where="there", key_name="KEY")


@given(ANY_TEXT)
def test_any_text_can_be_stored_and_printed(text):
    assert well_formed(text).encode().decode() == well_formed(well_formed(text))
    assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for c in printable(text) if c not in "\n\t")


def test_a_secret_that_is_also_a_word_leaves_answers_alone():
    environment = {
        "NEO4J_PASSWORD": "password",
        "CRM_TOKEN": "a1b2c3d4",
        "DB": "postgres://u:p%40ss-word@h",
        "HOME": "/home/x",
    }
    scrub = Scrubber(secrets_in(environment))
    assert (
        scrub("Reset your password: a1b2c3d4 p@ss-word /home/x") == "Reset your password: [redacted] [redacted] /home/x"
    )
    assert scrub.error("Bad password, key sk-proj-****abcd.") == "Bad [redacted], key [redacted]"


@pytest.mark.parametrize(
    ("status", "message", "window"),
    [
        (400, "This model's maximum context length is 128000 tokens. However, you requested 130000", 128000),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", 200000),
        (400, "request (9000 tokens) exceeds the available context size (8192 tokens)", 8192),
        (413, "Payload too big", None),
    ],
)
def test_an_overflow_gives_the_window_when_it_is_named(status, message, window):
    error = classified(status, message)
    assert isinstance(error, Overflow) and error.window == window


def test_only_a_refused_parameter_is_dropped():
    assert classified(400, "registry.example/llama does not support tools").parameter == "tools"
    assert (
        classified(400, "Unsupported value: 'temperature' does not support 0.1", param="temperature").parameter
        == "temperature"
    )
    assert not isinstance(
        classified(400, "Invalid schema for tool: 'oneOf' is not permitted", param="tools[0].function"), Refused
    )
    assert not isinstance(classified(400, "Unsupported parameter: 'stop'"), Refused)


def test_retry_headers_are_read_in_every_form():
    waits = [{"retry-after-ms": "1500", "retry-after": "9"}, {"retry-after": "2.5"}, {"retry-after": "soon"}, {}]
    assert [classified(429, "", headers).retry_after for headers in waits] == [1.5, 2.5, None, None]
    assert 3000 < classified(503, "", {"retry-after": formatdate(time() + 3600, usegmt=True)}).retry_after <= 3600
    assert not isinstance(classified(500, "", {"x-should-retry": "false"}), Transient)
    assert isinstance(classified(400, "", {"x-should-retry": "true"}), Transient)


def test_the_breaker_opens_lets_one_probe_through_and_closes():
    now = [0.0]
    breaker = Breaker(lambda: now[0])
    for _ in range(THRESHOLD):
        assert breaker.blocked_for() is None
        breaker.failed("down", None)
    assert breaker.blocked_for() == COOL_DOWN
    now[0] += COOL_DOWN
    assert breaker.blocked_for() is None
    with breaker.call():
        assert breaker.blocked_for() == 0
        breaker.answered()
    assert breaker.blocked_for() is None and not breaker.is_open


@given(
    st.integers(1500, 40_000),
    st.integers(0, 200_000),
    st.lists(st.lists(st.integers(0, 50_000), min_size=1, max_size=3), max_size=12),
)
def test_a_fitted_conversation_fits_and_keeps_calls_with_their_results(window, task, turns):
    def text(length):
        return Text(head="é" * min(length, 16_000), size=length)

    def exchange(turn, lengths):
        requests = [CallRequest(id=f"{turn}.{n}", name="t") for n in range(len(lengths))]
        reply = ModelCall(time=0, ended=0, model="m", view=ContextWindow(protocol="native", clip=1), calls=requests)
        return Exchange(
            turn,
            reply,
            [ToolCall(time=0, ended=0, call_id="", name="t", arguments=Text(), output=text(n)) for n in lengths],
        )

    begin = StepBegin(time=0, step=Step(name="s"), label="s", scope="default", task=text(task), opening={"native": []})
    conversation = Conversation(begin, "é" * task, [exchange(*pair) for pair in enumerate(turns)])
    messages = conversation.messages(conversation.fit("native", window, reserved=0))
    assert size(messages) <= window * 3
    asked = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    assert asked == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert messages[0]["content"].startswith("é" * min(task, 200)) and bool(asked) == bool(turns)


def one_text(code: str, exact: bool = False): ...
def one_number(count: int): ...
def one_mapping(fields: dict[str, int]): ...
def nothing(): ...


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


def test_a_schema_comes_from_the_signature_whatever_its_names():
    @tool
    def query(schema: str, json: Annotated[int, Field(ge=1, description="Rows")] = 5, _title: str = "") -> str:
        return schema

    assert query("direct") == "direct"
    assert query.spec.parameters["properties"]["json"] == {
        "type": "integer",
        "minimum": 1,
        "default": 5,
        "description": "Rows",
    }
    assert query.check({"schema": 1}) == {"schema": "1", "json": 5, "_title": ""}
    with pytest.raises(BadArguments, match="json: Input should be greater"):
        query.check({"schema": "s", "json": 0})
    for bad in (lambda: None, max):
        with pytest.raises(UsageError):
            tool(bad)


@pytest.mark.parametrize(
    "source", ["{{ request.__class__.__mro__ }}", "{{ 9 ** (9 ** 9) }}", "{{ request * 10 ** 10 }}"]
)
def test_a_template_can_neither_escape_nor_exhaust_the_worker(source):
    with pytest.raises(UsageError):
        templates.render(source, {"request": "x"})


def test_only_what_is_named_or_shaped_like_a_secret_is_scrubbed():
    plain = {"SORT_KEY": "customer_account_id", "OPENAI_API_KEY": "not-needed", "CACHE_KEY": "v2.reports.monthly"}
    secret = {"PGPASSWORD": "hunter2hunter2", "OPENAI_API_KEY_2": "abcDEF123", "FAST_KEY": "9f8e7d6c5b4a39281706"}
    scrub = Scrubber(secrets_in(plain | secret))
    assert [scrub(value) for value in plain.values()] == list(plain.values())
    assert {scrub(value) for value in secret.values()} == {"[redacted]"}
    assert mask('db?password=hunter2&x=1 {"api_key": "abc"}', 99) == 'db?password=[secret]&x=1 {"api_key": "[secret]"}'


@pytest.mark.parametrize(
    ("status", "message", "fields", "kind"),
    [
        (429, "Too many tokens, please wait. The limit of 60000 a minute is used.", {}, "RateLimited"),
        (429, "Request too large for gpt-4o on tokens per min", {}, "ContextOverflow"),
        (400, "The prompt is longer than the maximum model length of 4096", {}, "ContextOverflow"),
        (200, "too long", {"code": "context_length_exceeded"}, "ContextOverflow"),
        (400, "API key not valid.", {}, "BadKey"),
        (403, "The project has no access to the model", {"code": "model_not_found"}, "UnknownModel"),
        (400, "filtered", {"code": "content_filter"}, "ModelRefused"),
        (400, "Failed to call a function", {"code": "tool_use_failed"}, "MalformedReply"),
    ],
)
def test_an_error_is_classified_by_its_cause(status, message, fields, kind):
    assert classified(status, message, **fields).type == kind


def test_one_bad_schema_does_not_turn_tools_off():
    assert not isinstance(classified(400, "tools.0.input_schema does not support oneOf"), Refused)
    assert classified(404, "No endpoints found that support tool use").parameter == "tools"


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


@pytest.mark.parametrize("written", ['{code: "a"}', '{\n  "code": "a"', 'code="a"'])
def test_broken_arguments_are_not_taken_for_a_bare_value(written):
    (request,) = read(f"Action: one_text\nAction Input: {written}", "text").calls
    assert request.problem or request.arguments == {"code": "a"}


def test_a_model_can_never_set_the_context():
    def hidden(ctx: Annotated[ToolContext | None, "note"] = None) -> "NotImported": ...  # noqa: F821

    assert tool(hidden).spec.parameters["properties"] == {}
    with pytest.raises(UsageError, match="Annotate ctx"):
        tool(name="bare")(lambda ctx: None)


def test_an_input_named_like_a_method_is_an_input():
    source = '{{ inputs.values | default("none") }} {% for key, _ in inputs.items() %}{{ key }}{% endfor %}'
    assert templates.render(source, {"inputs": {"a": 1}}) == "none a"
    assert templates.render(source, {"inputs": {"values": 1}}) == "1 values"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GITHUB_PAT", "{}"),
        ("TEMPORAL_GRPC_META_AUTHORIZATION", "Bearer {}"),
        ("SEARCH_URL", "https://search.example/?q=1&api_key={}&page=2"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-region=north,Authorization=Bearer%20{}"),
        ("OPENAI_CUSTOM_HEADERS", "X-Region: north\nX-Gateway-Key: {}"),
    ],
)
def test_a_login_is_found_wherever_a_setting_holds_it(name, value):
    plain = {"JIRA_URL": "https://jira.example/?projectKey=PLATFORM2", "OTEL_X_HEADERS": "x-team=customer-support"}
    scrub = Scrubber(secrets_in(plain | {name: value.format("k7Qp2mXw9z")}))
    assert scrub("north PLATFORM2 customer-support k7Qp2mXw9z") == "north PLATFORM2 customer-support [redacted]"


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        ("Function tools with reasoning_effort are not supported for this model.", {"param": "reasoning_effort"}),
        ("Function call is missing a thought_signature in functionCall parts.", {}),
        ("The `reasoning_content` in the thinking mode must be passed back to the API.", {}),
    ],
)
def test_a_model_that_takes_tools_only_on_its_own_terms_is_given_text(message, fields):
    assert classified(400, message, **fields).parameter == "tools"


@pytest.mark.parametrize(("usage", "output"), [({"total_tokens": 374}, 95), ({"total_tokens": 285}, 6), ({}, 6)])
def test_reasoning_that_only_the_total_counts_is_output(usage, output):
    body = {"choices": [{"message": {}}], "usage": {"prompt_tokens": 279, "completion_tokens": 6, **usage}}
    assert read_reply(body).usage.output_tokens == output


@pytest.mark.parametrize("written", ['{city: "Oslo", late: true}', "{'city': 'Oslo', 'late': True,}"])
def test_arguments_may_be_a_literal_of_python_or_javascript(written):
    assert read_value(written) == {"city": "Oslo", "late": True}


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ('{{ n }} as {"a": {"b": 1}}', '2 as {"a": {"b": 1}}'),
        ("{{ n }}{{ n }}", "22"),
        (' {{- {"a": {"b": n}} }}\n', {"a": {"b": 2}}),
    ],
)
def test_only_a_template_that_is_one_expression_keeps_its_type(source, value):
    assert templates.fill(source, {"n": 2}) == value


def test_a_step_named_like_a_method_is_seen_to_be_used():
    assert templates.uses("{{ steps.update.output }} {{ steps.copy.output }}").steps == {"update", "copy"}


def test_what_a_stored_call_leaves_out_is_read_back_the_same():
    """These values are part of the journal's format."""
    text, times = {"head": "", "size": 0, "blob": None}, {"time": 1, "ended": 2}
    failure, view = {"type": "T", "message": "m"}, {"protocol": "text", "clip": 9}
    reply = times | {"kind": "model", "model": "m", "view": view, "calls": [{"id": "1", "name": "n"}]}
    result = times | {"kind": "tool", "call_id": "1", "name": "n", "arguments": {}, "output": {}, "failure": failure}
    assert (ModelCall(**reply).stored(), ToolCall(**result).stored()) == (reply, result)
    assert ModelCall(**reply).model_dump() == reply | {
        **dict.fromkeys(["reused_from", "response_model", "finish_reason", "answer", "failure", "feedback"]),
        "view": view | {"first_turn": 0, "task_clip": None, "window": None, "notice": "", "whole_from": None},
        "calls": [{"id": "1", "name": "n", "arguments": {}, "problem": None, "written": ""}],
        "usage": {"input_tokens": 0, "output_tokens": 0, "cost": 0},
        "request_bytes": 0,
        "content": text,
        "said": "",
        "long_said": None,
    }
    assert ToolCall(**result).model_dump() == result | {
        **dict.fromkeys(["reused_from", "page", "lesson"]),
        "failure": failure | {"stack": "", "teaches": True, "refusal": False},
        "arguments": text,
        "output": text,
        "structured": False,
        "edited": False,
        "cure": "",
    }
