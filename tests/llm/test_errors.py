from email.utils import formatdate
from time import time

import pytest

from hardwon.core.messages import FilePart
from hardwon.llm.breaker import COOL_DOWN, THRESHOLD, Breaker
from hardwon.llm.errors import Call, Overflow, Refused, Transient, classify
from hardwon.testing import Reply
from support.models import endpoint, hello

CALL = Call("there", "m", "KEY", {"temperature", "tools", "max_tokens"})


def classified(status, message, headers=None, **fields):
    return classify(status, {"message": message, **fields}, headers or {}, CALL)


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


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        ("Function tools with reasoning_effort are not supported for this model.", {"param": "reasoning_effort"}),
        ("Function call is missing a thought_signature in functionCall parts.", {}),
        ("Invalid 'tools': array too long.", {"param": "tools", "code": "array_above_max_length"}),
        ("The `reasoning_content` in the thinking mode must be passed back to the API.", {}),
    ],
)
def test_a_model_that_takes_tools_only_on_its_own_terms_is_given_text(message, fields):
    assert classified(400, message, **fields).parameter == "tools"


@pytest.mark.parametrize(("usage", "output"), [({"total_tokens": 374}, 95), ({"total_tokens": 285}, 6), ({}, 6)])
async def test_reasoning_that_only_the_total_counts_is_output(model, usage, output):
    body = {"choices": [{"message": {}}], "usage": {"prompt_tokens": 279, "completion_tokens": 6, **usage}}
    model.script([Reply(body)])
    async with endpoint(model.url) as opened:
        assert (await opened.complete(hello())).usage.output_tokens == output


@pytest.mark.parametrize(
    ("status", "message", "expected"),
    [
        (400, "Too many images in request. Max is 10.", "ContextOverflow"),
        (400, "Exceeded maximum number of images (50) allowed in the request.", "ContextOverflow"),
        (400, "image dimensions exceed max allowed size for many-image requests: 2000 pixels", "ContextOverflow"),
        (400, "At most 4 image(s) may be provided in one prompt.", "ContextOverflow"),
        (400, "At most 0 image(s) may be provided in one prompt.", "UnsupportedFile"),
        (400, "image: unknown format", "UnsupportedFile"),
        (400, "The format is not valid.", "response_format"),
        (400, "No throughput is provisioned. See the documentation.", "ModelRejected"),
        (404, "The model `seer-vision` does not exist.", "UnknownModel"),
    ],
)
def test_a_file_is_blamed_only_for_its_own_errors(status, message, expected):
    files = [FilePart(name="a.png", media_type="image/png", size=1, blob="b")]
    error = classify(status, {"message": message}, {}, Call("there", "m", "KEY", {"response_format"}, files))
    assert getattr(error, "parameter", error.type) == expected


def test_a_file_that_an_error_quotes_is_left_out_of_its_message():
    error = classified(422, "Input {'url': 'data:image/png;base64," + "iVBOR/+w" * 1000 + "=='} is not a string")
    assert "base64,…'} is not a string" in str(error)
