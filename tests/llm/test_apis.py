"""One call through each of the three APIs."""

import json
import subprocess
import sys

import pytest

from hardwon.core.messages import FilePart, Message, ReasoningPart, ToolCallPart, ToolResultPart, with_provider_data
from hardwon.core.records import ToolSpec
from hardwon.llm.draft import Draft
from hardwon.llm.errors import ModelError, Overflow, Refused, Transient
from hardwon.llm.parameters import Request
from hardwon.testing import Reply, call, error, say
from hardwon.util.secrets import Scrubber
from support.models import KEY, MODELS, endpoint, hello

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
every_api = pytest.mark.parametrize("provider", MODELS)
both_ways = pytest.mark.parametrize("stream", [True, False])

ADD = ToolSpec(name="add", description="Add.", parameters={"type": "object", "properties": {"n": {"type": "integer"}}})
FILES = {"a": b"\x89PNG\r\n\x1a\n", "b": b"%PDF-1.7"}
SCAN = FilePart(name="scan.png", media_type="image/png", size=8, blob="a")
INVOICE = FilePart(name="invoice.pdf", media_type="application/pdf", size=8, blob="b")


def turn(reply, *files):
    """Return a reply's call and its result as the next request has them, by way of the stored form."""
    (made,) = reply.calls
    asked = Message(role="assistant", parts=(ToolCallPart(call_id=made.id, name=made.name, arguments=made.arguments),))
    if reply.message:
        asked = with_provider_data(asked, Message.from_stored(json.loads(json.dumps(reply.message.stored()))))
    return asked, Message(role="tool", parts=(ToolResultPart(call_id=made.id, name=made.name, text="3"), *files))


@every_api
@both_ways
async def test_a_tool_loop_sends_reasoning_back_and_counts_every_kind_of_token(model, provider, stream):
    first = call("add", n=1).reasoned(" Add first.\n").costing(100, 20, cached=60, cache_write=30, reasoning=15)
    model.script([first, "It is <think> 3."])
    async with endpoint(model.url, provider) as opened:
        reply = await opened.complete(hello(tools=[ADD], stream=stream))
        request = hello(*turn(reply), tools=[ADD], stream=stream)
        answer = await opened.complete(request)
    assert (reply.calls[0].name, json.loads(reply.calls[0].arguments)) == ("add", {"n": 1})
    assert list(reply.usage.model_dump(exclude={"cost"}).values()) == [100, 20, 60, 30, 15]
    assert (answer.content, answer.finish_reason, answer.message) == ("It is <think> 3.", "stop", None)
    assert not stream or request.stream.text() == answer.content
    sent = model.requests[1]
    assert (sent.messages[2]["reasoning_content"], sent.results, sent.tools) == (" Add first.\n", ["3"], ["add"])
    assert sent.messages[2]["tool_calls"][0]["function"]["arguments"] == '{"n": 1}'
    assert sent.headers["authorization"] == f"Bearer {KEY}"
    assert sent.body.get("store") is (False if provider == "openai" else None)


@every_api
@pytest.mark.parametrize("change", ["missing", "altered"])
async def test_the_scripted_model_refuses_reasoning_that_is_not_intact(model, provider, change):
    model.script([call("add", n=1).reasoned("Add first."), "3"])
    async with endpoint(model.url, provider) as opened:
        asked, result = turn(await opened.complete(hello(tools=[ADD])))
        altered = [part.model_copy(update={"text": "Subtract."}) for part in asked.parts_of(ReasoningPart)]
        parts = (*altered * (change == "altered"), *asked.parts_of(ToolCallPart))
        with pytest.raises(Refused) as refusal:
            await opened.complete(hello(asked.model_copy(update={"parts": parts}), result, tools=[ADD]))
        assert not refusal.value.lasting and opened.refused == {}
    assert (len(model.requests), len(model.refusals)) == (1, 1)


@every_api
async def test_a_secret_in_reasoning_is_not_stored_and_still_goes_back(model, provider):
    reasoning = "It shows [redacted], which I guess is hunter2-9000 or else hunter2-9000."
    model.script([call("add", n=1).reasoned(reasoning), "3"])
    async with endpoint(model.url, provider, scrub=Scrubber(["hunter2-9000", KEY])) as opened:
        reply = await opened.complete(hello(tools=[ADD]))
        assert (await opened.complete(hello(*turn(reply), tools=[ADD]))).content == "3"
    assert "hunter2" not in json.dumps(reply.message.stored())
    assert model.requests[1].messages[2]["reasoning_content"] == reasoning


async def test_a_responses_model_of_any_name_keeps_its_reasoning_or_may_have_none(model):
    model.script([call("add", n=1).reasoned("Add first."), "3"])
    async with endpoint(model.url, "azure", "prod-east") as opened:
        reply = await opened.complete(hello(tools=[ADD], thinking="low"))
        assert (await opened.complete(hello(*turn(reply), tools=[ADD]))).content == "3"
        model.script([error(400, "Encrypted content is not supported with this model.", param="include"), "Hi"])
        assert (await opened.complete(hello())).notes == []
    assert ["include" in request.body for request in model.requests] == [True, True, True, False]
    assert (model.requests[0].body["reasoning"]["effort"], model.requests[0].headers["api-key"]) == ("low", KEY)


@every_api
async def test_files_reach_the_model_from_a_request_and_from_a_tool(model, provider):
    model.script([call("add", n=1), "Seen."])
    async with endpoint(model.url, provider) as opened:
        reply = await opened.complete(hello(tools=[ADD]))
        messages = [Message.of("user", "Read these.", [SCAN, INVOICE]), *turn(reply, INVOICE, SCAN)]
        await opened.complete(Request(messages, [ADD], files=FILES, stream=Draft()))
    scan, invoice = ("image/png", FILES["a"]), ("application/pdf", FILES["b"])
    assert [(file.media_type, file.data) for file in model.requests[1].files] == [scan, invoice, invoice, scan]


@every_api
async def test_a_model_that_cannot_read_a_file_is_named_with_the_file(model, provider):
    archive = SCAN.model_copy(update={"name": "all.zip", "media_type": "application/zip"})
    model.script([error(400, "This model does not support image input.")])
    async with endpoint(model.url, provider) as opened:
        for file in (archive, SCAN):
            with pytest.raises(ModelError, match=f"{MODELS[provider]} cannot read {file.name}") as raised:
                await opened.complete(Request([Message.of("user", "Read.", [file])], files=FILES, stream=Draft()))
            assert raised.value.type == "UnsupportedFile"
    assert len(model.requests) == 1


@every_api
@pytest.mark.parametrize(
    ("reply", "kind", "is_transient"),
    [
        (error(401, "invalid key"), "BadKey", False),
        (error(400, "Your credit balance is too low"), "QuotaExhausted", False),
        (error(404, "model: claud"), "UnknownModel", False),
        (error(400, "something else"), "ModelRejected", False),
        (error(400, "Prompt exceeds max length"), "ContextOverflow", False),
        (error(429, headers={"retry-after": "7"}), "RateLimited", True),
        (error(529, "Overloaded"), "ProviderError", True),
        (Reply(None), "ConnectionFailed", True),
        (Reply(b"<html>gateway</html>", headers={"content-type": "text/html"}), "BrokenReply", True),
        (say("one two three").broken(2), "BrokenReply", True),
        (say("late").after(3), "ModelTimeout", True),
    ],
)
async def test_an_error_is_classified_and_not_retried(model, provider, reply, kind, is_transient):
    model.script(lambda request: reply)
    async with endpoint(model.url, provider) as opened:
        await opened.open()
        with pytest.raises(ModelError) as raised:
            await opened.complete(hello(timeout=1 if reply.delay else 30))
    assert (raised.value.type, isinstance(raised.value, Transient), len(model.requests)) == (kind, is_transient, 1)
    assert kind != "RateLimited" or raised.value.retry_after == 7


@every_api
@both_ways
async def test_a_cut_or_refused_reply_says_so(model, provider, stream):
    model.script([say("Half", finish_reason="length"), say("Half", finish_reason="content_filter")])
    async with endpoint(model.url, provider) as opened:
        replies = [await opened.complete(hello(stream=stream)) for _ in range(2)]
    assert [reply.finish_reason for reply in replies] == ["length", "content_filter"]


@pytest.mark.parametrize("provider", ["openai-chat", "anthropic"])
async def test_a_providers_own_finish_reasons_are_understood(model, provider):
    async with endpoint(model.url, provider) as opened:
        for given, meant in {"model_context_window_exceeded": "length", "sensitive": "content_filter"}.items():
            model.script([say("Half", finish_reason=given)])
            assert (await opened.complete(hello())).finish_reason == meant
        for given in ("insufficient_system_resource", "network_error"):
            model.script([say("Half", finish_reason=given)])
            with pytest.raises(Transient, match=given):
                await opened.complete(hello())


@pytest.mark.parametrize(
    "parts",
    [
        [(0, "a", "f", '{"x"'), (1, "b", "g", "{"), (0, None, None, ": 1}"), (1, None, None, "}")],
        [(0, "a", "f", '{"x": 1}'), (0, "b", "g", "{}")],
        [(None, None, "f", {"x": 1}), (None, None, "g", {})],
        [(0, "a", "f", '{"x"'), (0, "a", "f", ": 1}"), (1, "b", "g", "{}")],
    ],
)
async def test_streamed_calls_are_put_together_however_a_server_numbers_them(model, parts):
    calls = [
        {"index": index, "id": id, "function": {"name": name, "arguments": given}} for index, id, name, given in parts
    ]
    choices = [*({"delta": {"tool_calls": [part]}} for part in calls), {"finish_reason": "tool_calls"}]
    events = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    model.script([Reply(events.encode(), headers={"content-type": "text/event-stream"})])
    async with endpoint(model.url) as opened:
        reply = await opened.complete(hello())
    assert [(made.name, json.loads(made.arguments)) for made in reply.calls] == [("f", {"x": 1}), ("g", {})]


async def test_a_chat_stream_is_whole_at_done_without_a_finish_reason(model):
    events = 'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\ndata: [DONE]\n\n'
    model.script([Reply(events.encode(), headers={"content-type": "text/event-stream"})])
    async with endpoint(model.url) as opened:
        assert (await opened.complete(hello())).content == "Hi"


@pytest.mark.parametrize("provider", ["openai-chat", "openrouter"])
async def test_streamed_reasoning_details_and_thought_signatures_go_back(model, provider):
    block = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    made = {"id": "c1", "function": {"name": "add", "arguments": "{}"}, "extra_content": {"google": "signed"}}
    deltas = [{"reasoning_details": [block | more]} for more in ({"text": "Add "}, {"text": "it."}, {"signature": "s"})]
    chunks = [{"choices": [{"delta": delta}]} for delta in (*deltas, {"tool_calls": [made]})]
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    model.script([Reply(events.encode(), headers={"content-type": "text/event-stream"}), "3"])
    async with endpoint(model.url, provider, "maker/model") as opened:
        await opened.complete(hello(*turn(await opened.complete(hello(tools=[ADD]))), tools=[ADD]))
    sent = model.requests[1].messages[2]
    assert sent["reasoning_details"][0].items() >= (block | {"text": "Add it.", "signature": "s"}).items()
    assert sent["tool_calls"][0]["extra_content"] == {"google": "signed"}


async def test_openrouters_real_error_is_read(model):
    raw = '{"error": {"message": "prompt is too long: 250000 tokens > 200000 maximum"}}'
    model.script([error(400, "Provider returned error", metadata={"raw": raw})])
    async with endpoint(model.url) as opened:
        with pytest.raises(Overflow) as raised:
            await opened.complete(hello())
    assert raised.value.window == 200_000


@every_api
async def test_thinking_caching_and_extra_fields_take_each_apis_form(model, provider):
    model.script(lambda request: "Hi")
    async with endpoint(model.url, provider, extra_body='{"service_tier": "flex"}') as opened:
        await opened.complete(hello(thinking="high", cache=True))
        await opened.complete(hello())
    asked, plain = (request.body for request in model.requests)
    added = {key: value for key, value in asked.items() if plain.get(key) != value}
    assert asked["service_tier"] == "flex" and "temperature" not in asked
    match provider:
        case "openai-chat":
            assert added == {"reasoning_effort": "high"}
        case "openai":
            assert (added["reasoning"]["effort"], added["prompt_cache_options"]["mode"]) == ("high", "implicit")
        case "anthropic":
            assert (added["output_config"]["effort"], added["cache_control"]["type"]) == ("high", "ephemeral")
            assert "cache_control" in asked["system"][0] and "cache_control" not in json.dumps(plain)


@every_api
async def test_a_parameter_that_is_left_out_is_noted(model, provider):
    refusal = error(400, "Unsupported value: 'temperature'", param="temperature")
    model.script(lambda request: refusal if "temperature" in request.body else "Hi")
    async with endpoint(model.url, provider) as opened:
        for _ in range(2):
            (note,) = (await opened.complete(hello(temperature=0.3))).notes
            assert note.startswith("The parameter temperature was left out")
    assert len(model.requests) == (3 if provider == "openai-chat" else 2)


@every_api
async def test_a_schema_is_enforced_only_where_it_keeps_its_meaning(model, provider):
    closed = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    mapping = {"type": "object", "additionalProperties": {"type": "integer"}}
    model.script(lambda request: "{}")
    async with endpoint(model.url, provider) as opened:
        for schema in (closed | {"additionalProperties": False}, mapping):
            await opened.complete(hello(output_schema=schema))
    assert ["json_schema" in json.dumps(request.body) for request in model.requests] == [True, provider != "anthropic"]


async def test_another_providers_call_ids_are_made_to_fit(model):
    asked = Message(role="assistant", parts=(ToolCallPart(call_id="functions.add:0", name="add", arguments="{}"),))
    result = Message(role="tool", parts=(ToolResultPart(call_id="functions.add:0", name="add", text="3"),))
    model.script(lambda request: "Hi")
    for provider, name in (("anthropic", None), ("mistral", "mistral-large-latest"), ("openai-chat", None)):
        async with endpoint(model.url, provider, name) as opened:
            await opened.complete(hello(asked, result, asked, result, tools=[ADD]))
    claude, mistral, chat = (
        [m["tool_calls"][0]["id"] if "tool_calls" in m else m["tool_call_id"] for m in request.messages[2:]]
        for request in model.requests
    )
    for ids in (claude, mistral):
        assert ids[0] == ids[1] != ids[2] == ids[3] and all(id.isalnum() for id in ids)
    assert (len(mistral[0]), chat) == (9, ["functions.add:0"] * 4)


@every_api
async def test_a_stream_is_closed_once_its_text_is_enough(model, provider):
    model.script([say("word " * 1000)])
    async with endpoint(model.url, provider) as opened:
        reply = await opened.complete(Request([Message.of("user", "Go")], stream=Draft(lambda text: True)))
    assert (len(reply.content) < 300, reply.finish_reason) == (True, "stop")


def test_chat_completions_imports_no_other_providers_sdk():
    program = """
import asyncio, sys
from hardwon.llm.endpoint import Endpoint
from hardwon.settings.models import Address
print("pydantic_ai" in sys.modules)
asyncio.run(Endpoint(Address("http://127.0.0.1:9/v1", "dummy", "KEY"), "small").open())
print([name for name in ("openai", "anthropic", "google.genai", "boto3") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "['openai']"]
