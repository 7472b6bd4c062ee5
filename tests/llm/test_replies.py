"""Replies that end oddly, and fields that must survive the trip to the next request."""

import json

import pytest

from hardwon.core.messages import Message, ToolCallPart, ToolResultPart, with_provider_data
from hardwon.llm.errors import ModelError, Transient
from hardwon.testing import Reply, say
from support.models import endpoint, hello


def events(*bodies):
    text = "".join(f"data: {json.dumps(body)}\n\n" for body in bodies)
    return Reply(text.encode(), headers={"content-type": "text/event-stream"})


def response(status, stream, **fields):
    """Return a reply of the Responses API that holds half an answer and ends with a status."""
    content = [{"type": "output_text", "text": "Half", "annotations": []}]
    item = {"type": "message", "id": "m", "role": "assistant", "status": "incomplete", "content": content}
    start = {"id": "r", "object": "response", "created_at": 1, "model": "m", "status": "in_progress", "output": []}
    end = start | {"status": status, "output": [item], **fields}
    if not stream:
        return Reply(end)
    return events(
        {"type": "response.created", "response": start},
        {"type": "response.output_text.delta", "item_id": "m", "content_index": 0, "delta": "Half", "logprobs": []},
        {"type": f"response.{status}", "response": end},
    )


async def test_chat_finish_reasons_are_read_in_any_case_and_an_unknown_one_is_a_normal_end(model):
    cut = ("MAX_TOKENS", "SAFETY", "content_filter: RECITATION", "refusal", "repetition")
    async with endpoint(model.url) as opened:
        for given in (*cut, "STOP", "eos", "end_turn", "COMPLETE", "stop_sequence"):
            model.script([say("Half", finish_reason=given)])
            assert (await opened.complete(hello())).is_whole == (given not in cut), given
        for given in ("cancelled", "ERROR"):
            model.script([say("Half", finish_reason=given)])
            with pytest.raises(Transient, match=given):
                await opened.complete(hello())


@pytest.mark.parametrize("stream", [True, False])
async def test_an_incomplete_response_is_never_an_answer(model, stream):
    async with endpoint(model.url, "openai") as opened:
        for details in (None, {}, {"reason": "max_messages"}, {"reason": "steered"}, {"reason": "new"}):
            model.script([response("incomplete", stream, incomplete_details=details)])
            with pytest.raises(Transient, match=r"gave up|broke off"):
                await opened.complete(hello(stream=stream))


async def test_geminis_other_reason_is_an_error(model):
    model.script([events({"candidates": [{"content": {"parts": [{"text": "Half"}]}, "finishReason": "OTHER"}]})])
    async with endpoint(model.url, "google", "gemini-3.8-flash") as opened:
        with pytest.raises(Transient, match="OTHER"):
            await opened.complete(hello())


async def test_a_users_betas_join_the_librarys(model):
    dropped = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch", "path": "messages.1.content.0"}
    earlier = Message.of("assistant", "Hi").model_copy(
        update={"author": "anthropic:claude-sonnet-5-6", "details": {"input_transformations": [dropped]}}
    )
    model.script(lambda request: "Hi")
    for headers in ((), (("Anthropic-Beta", "one, two"),)):
        async with endpoint(model.url, "anthropic", headers=headers) as opened:
            await opened.complete(hello(earlier, Message.of("user", "More"), thinking="high"))
    needed, joined = (request.headers["anthropic-beta"] for request in model.requests)
    assert joined == f"{needed},one,two"


@pytest.mark.parametrize("provider", ["openai-chat", "deepseek", "openrouter", "zai"])
@pytest.mark.parametrize("stream", [True, False])
async def test_each_field_of_reasoning_goes_back_as_it_came(model, provider, stream):
    blocks = [{"type": "reasoning.text", "text": "Add.", "index": 0, "format": "unknown"}]
    calls = {"tool_calls": [{"id": "c1", "function": {"name": "add", "arguments": "{}"}}]}
    asked = Message(role="assistant", parts=(ToolCallPart(call_id="c1", name="add", arguments="{}"),))
    result = Message(role="tool", parts=(ToolResultPart(call_id="c1", name="add", text="3"),))
    async with endpoint(model.url, provider, "maker/model") as opened:
        for fields in (
            {"reasoning_content": ""},
            {"reasoning": "Add."},
            {"reasoning_content": "Add.", "reasoning_details": blocks},
        ):
            body = {"choices": [{"delta" if stream else "message": fields | calls, "finish_reason": "tool_calls"}]}
            model.script([events(body) if stream else Reply(json.dumps(body).encode()), "3"])
            stored = json.dumps((await opened.complete(hello(stream=stream))).message.stored())
            await opened.complete(hello(with_provider_data(asked, Message.from_stored(json.loads(stored))), result))
            sent = model.requests[-1].body["messages"][2]
            assert sent.items() >= fields.items() and not sent["content"]


@pytest.mark.parametrize("stream", [True, False])
async def test_a_response_that_failed_for_its_input_is_not_retried(model, stream):
    transient = ("server_error", "rate_limit_exceeded", "vector_store_timeout")
    permanent = ("invalid_prompt", "invalid_image", "image_content_policy_violation", "bio_policy", "empty_image_file")
    async with endpoint(model.url, "openai") as opened:
        for code in (*transient, *permanent):
            model.script([response("failed", stream, error={"code": code, "message": "No."})])
            with pytest.raises(ModelError, match=r"No\.") as raised:
                await opened.complete(hello(stream=stream))
            assert isinstance(raised.value, Transient) == (code in transient), code


async def test_anthropic_does_not_stream_unasked(model):
    model.script(lambda request: "Hi")
    async with endpoint(model.url, "anthropic") as opened:
        for max_tokens in (None, 60_000):
            await opened.complete(hello(stream=False, max_tokens=max_tokens))
    sent = [(bool(request.body.get("stream")), request.body["max_tokens"]) for request in model.requests]
    assert sent == [(False, 16_000), (False, 60_000)]


async def test_a_response_with_the_status_complete_is_whole(model):
    model.script([response("complete", stream=False)])
    async with endpoint(model.url, "openai") as opened:
        assert (await opened.complete(hello(stream=False))).finish_reason == "stop"


async def test_the_caches_tokens_are_read_under_each_servers_name(model):
    async with endpoint(model.url) as opened:
        for fields, expected in [
            ({"cached_tokens": 60}, (100, 60, 0)),
            ({"prompt_cache_hit_tokens": 60}, (100, 60, 0)),
            ({"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}, (100, 60, 30)),
            ({"prompt_tokens_details": {"cached_tokens": 60, "cache_creation_tokens": 30}}, (100, 60, 30)),
            ({"prompt_tokens_details": {"cached_tokens": 90, "cache_write_tokens": 90}}, (100, 90, 90)),
        ]:
            usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105, **fields}
            choice = {"delta": {"content": "Hi"}, "finish_reason": "stop"}
            for chunk in ({"choices": [choice], "usage": usage}, {"choices": [choice | {"usage": usage}]}):
                model.script([events(chunk)])
                used = (await opened.complete(hello())).usage
                assert (used.input_tokens, used.cached_tokens, used.cache_write_tokens) == expected
                assert used.output_tokens == 5
