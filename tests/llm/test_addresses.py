"""Which provider a name means, and which keys and headers go where."""

import json
from datetime import UTC, date, datetime, timedelta

import pytest

from hardwon.cli.project import _public
from hardwon.core.messages import Message, ToolCallPart, ToolResultPart, with_provider_data
from hardwon.core.records import ModelSpec, Usage
from hardwon.errors import UsageError
from hardwon.llm import prices, retirement
from hardwon.llm.endpoints import Endpoints
from hardwon.llm.errors import ModelError, Transient
from hardwon.settings import models
from hardwon.settings.loading import load_settings
from hardwon.settings.providers import PROVIDERS
from hardwon.testing import Reply, ScriptedModel, error
from support.models import KEY, MODELS, endpoint, hello

AMBIENT = {
    **{name: "ambient-key-1" for provider in PROVIDERS.values() for name in provider.key_variables},
    **dict.fromkeys(("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "ANTHROPIC_AUTH_TOKEN", "OPENROUTER_APP_TITLE"), "ambient"),
    **dict.fromkeys(("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"), "Authorization: ambient\nX-Team: ambient"),
    **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"), "ambient"),
    "AWS_EC2_METADATA_DISABLED": "true",
}


@pytest.fixture
def settings(tmp_path, monkeypatch):
    def load(toml="", **env):
        (tmp_path / "hardwon.toml").write_text(toml)
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        return load_settings(tmp_path)

    return load


async def ask(settings, alias="m", **options):
    endpoints = Endpoints(settings)
    try:
        return await endpoints.get(models.resolve(settings, alias)).complete(hello(**options))
    finally:
        await endpoints.close()


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_every_provider_gets_its_entrys_key_and_headers_and_nothing_ambient(settings, provider):
    with ScriptedModel(lambda request: error(503, "down")) as model:
        entry = f'[models.m]\nprovider = "{provider}"\nname = "a/b"\nbase_url = "{model.url}"\n'
        more = 'api_key_env = "MINE"\nheaders = {x-route = "north"}\nextra_body = {tier = "flex"}'
        for toml in (entry, entry + more):
            with pytest.raises(Transient, match="503"):
                await ask(settings(toml, MINE=KEY, **AMBIENT))
    without, with_key = model.requests
    assert "ambient" not in json.dumps([without.headers, with_key.headers])
    assert PROVIDERS[provider].key_header not in without.headers
    assert with_key.headers[PROVIDERS[provider].key_header].removeprefix("Bearer ") == KEY
    assert with_key.headers["x-route"] == "north" and '"tier": "flex"' in json.dumps(with_key.body)


async def test_a_name_that_the_library_will_not_take_fails_the_call_for_good(model):
    async with endpoint(model.url, "openrouter", "no-maker") as opened:
        with pytest.raises(ModelError, match="no-maker cannot be used") as raised:
            await opened.complete(hello())
    assert not isinstance(raised.value, Transient) and model.requests == []


async def test_a_providers_own_variables_go_to_its_default_address(settings, model):
    model.script(["Hi"])
    env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_CUSTOM_HEADERS": "X-Team: north"}
    found = settings(**env)
    await ask(found, found.model)
    (request,) = model.requests
    assert (request.api, request.headers["authorization"]) == ("messages", f"Bearer {KEY}")
    assert request.headers["x-team"] == "north"


@pytest.mark.parametrize("provider", [*MODELS, "azure"])
async def test_a_redirect_to_another_address_carries_no_key_or_header(model, provider):
    with ScriptedModel([error(400)]) as other:
        model.script([Reply(b"", 307, {"location": f"{other.url}/elsewhere"})])
        async with endpoint(model.url, provider, "name", headers=(("x-token", KEY),)) as opened:
            with pytest.raises(ModelError):
                await opened.complete(hello())
    assert KEY in json.dumps(model.requests[0].headers) and KEY not in json.dumps(other.requests[0].headers)


@pytest.mark.parametrize(
    ("provider", "path"), [("openai-chat", "chat/completions"), ("openai", "responses"), ("anthropic", "v1/messages")]
)
async def test_a_base_urls_query_is_kept(settings, model, provider, path):
    model.script(["Hi"])
    await ask(settings(f'[models.m]\nprovider = "{provider}"\nbase_url = "{model.url}/east/?api-version=2031-01-01"'))
    assert model.requests[0].path == f"/v1/east/{path}?api-version=2031-01-01"


async def test_gemini_sends_its_thought_signature_back(model):
    def gemini(*parts):
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 2, "thoughtsTokenCount": 3}
        body = json.dumps({"candidates": [candidate], "usageMetadata": usage, "modelVersion": "gemini-3.8-flash"})
        return Reply(f"data: {body}\n\n".encode(), headers={"content-type": "text/event-stream"})

    signed = {"functionCall": {"name": "add", "args": {"n": 1}}, "thoughtSignature": "c2lnbmVk"}
    model.script([gemini(signed), gemini({"text": "3"})])
    async with endpoint(model.url, "google", "gemini-3.8-flash") as opened:
        reply = await opened.complete(hello())
        (made,) = reply.calls
        asked = Message(role="assistant", parts=(ToolCallPart(call_id=made.id, name="add", arguments=made.arguments),))
        result = Message(role="tool", parts=(ToolResultPart(call_id=made.id, name="add", text="3"),))
        assert (await opened.complete(hello(with_provider_data(asked, reply.message), result))).content == "3"
    assert (reply.usage.output_tokens, reply.usage.reasoning_tokens) == (5, 3)
    assert model.requests[1].body["contents"][1]["parts"][0]["thoughtSignature"] == "c2lnbmVk"


async def test_bedrock_answers_and_signs_only_for_its_default_address(settings, model):
    output = {"message": {"role": "assistant", "content": [{"text": "Hi"}]}}
    usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
    model.script([Reply({"output": output, "stopReason": "end_turn", "usage": usage})])
    login = {name: value for name, value in AMBIENT.items() if name.startswith("AWS_") and "BEARER" not in name}
    found = settings('[models.m]\nprovider = "bedrock"', AWS_ENDPOINT_URL_BEDROCK_RUNTIME=model.url, **login)
    reply = await ask(found, stream=False)
    assert (reply.content, reply.finish_reason, reply.usage.total_tokens) == ("Hi", "stop", 15)
    assert model.requests[0].headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=ambient/")


@pytest.mark.parametrize(
    ("env", "provider", "name"),
    [
        ({"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}, "openai", "gpt-"),
        ({"ANTHROPIC_API_KEY": KEY}, "anthropic", "claude-"),
        ({"GEMINI_API_KEY": KEY}, "google", "gemini-"),
        ({"OPENAI_BASE_URL": "http://127.0.0.1:9/v1", "ANTHROPIC_API_KEY": KEY}, "openai-chat", "gpt-"),
    ],
)
def test_the_default_model_follows_the_key_and_is_not_about_to_be_retired(settings, env, provider, name):
    found = settings(**env)
    spec = models.resolve(found, found.model)
    assert spec.provider == provider and spec.name.startswith(name)
    assert retirement.notice(spec.name, datetime.now(UTC).date() + timedelta(days=90)) is None
    assert prices.cost(spec, Usage(input_tokens=1000)) > 0


def test_a_bare_name_goes_to_its_maker_unless_a_server_is_named(settings):
    names = ("claude-haiku-5-5", "gemini-4-neon", "o9")
    found = settings(OPENAI_API_KEY=KEY, ANTHROPIC_API_KEY=KEY, GOOGLE_API_KEY=KEY)
    assert [models.resolve(found, name).provider for name in names] == ["anthropic", "google", "openai"]
    found = settings(OPENAI_BASE_URL="http://127.0.0.1:9/v1")
    assert {models.resolve(found, name).provider for name in names} == {"openai-chat"}


def test_an_entry_for_the_former_default_keeps_prompts_on_its_server(settings):
    found = settings('[models.gpt-4o]\nbase_url = "http://127.0.0.1:9/v1"', OPENAI_API_KEY=KEY)
    assert models.resolve(found, found.model).endpoint == "http://127.0.0.1:9/v1"


@pytest.mark.parametrize(
    ("lines", "advice"),
    [
        ('provider = "antropic"', "Did you mean 'anthropic'"),
        ('name = "claude-sonnet-5-6"', "ANTHROPIC_API_KEY, which is not set"),
        ('provider = "azure"', "Set AZURE_OPENAI_ENDPOINT"),
        ('provider = "bedrock"', "Set AWS_REGION"),
        ('provider = "google"\nbase_url = "http://127.0.0.1:9"', r"pip install 'hardwon\[google\]'"),
        ('thinking = "lots"', "high"),
        ('headers = {"x team" = "a"}', "cannot be sent as a header"),
        ("cached_price = 1", "needs input_price"),
    ],
)
def test_a_model_that_cannot_be_called_says_what_to_do(settings, monkeypatch, lines, advice):
    monkeypatch.setattr(models, "find_spec", lambda name: None if name == "google.genai" else name)
    with pytest.raises(UsageError, match=advice):
        models.resolve(settings(f"[models.m]\n{lines}"), "m")


def test_a_login_among_an_entrys_headers_is_scrubbed(settings):
    found = settings('[models.m]\nheaders = {x-api-key = "gateway-0123456789", x-team = "billing-europe-1"}')
    assert found.scrubber()("gateway-0123456789 billing-europe-1") == "[redacted] billing-europe-1"


def test_a_retirement_is_told_from_three_months_before():
    assert retirement.notice("gpt-4o", date(2026, 9, 1)) is None
    assert retirement.notice("gpt-4o", date(2027, 1, 2)).startswith("The model gpt-4o will be retired on 2027-01-14.")
    assert "was retired on 2025-10-28" in retirement.notice("claude-3-5-sonnet-20240620")
    assert retirement.notice("llama3.3") is None


@pytest.mark.parametrize(
    ("name", "own", "per_million"),
    [
        ("claude-sonnet-4-5", {}, 0.1 * 3 + 0.7 * 0.3 + 0.2 * 3.75),
        ("claude-sonnet-4-5", {"input_price": 6}, 2 * (0.1 * 3 + 0.7 * 0.3 + 0.2 * 3.75)),
        ("private", {"input_price": 6}, 6),
        ("private", {"input_price": 6, "cached_price": 1, "cache_write_price": 10}, 0.6 + 0.7 + 2),
    ],
)
def test_cache_reads_and_writes_are_priced(name, own, per_million):
    spec = ModelSpec(alias="m", name=name, endpoint="http://127.0.0.1:9", output_price=1 if own else None, **own)
    usage = Usage(input_tokens=10_000, cached_tokens=7000, cache_write_tokens=2000)
    assert prices.cost(spec, usage) == pytest.approx(per_million / 100)


def test_a_name_or_a_key_of_another_provider_does_not_go_to_openai(settings):
    found = settings('[models.m]\nname = "deepseek-chat"\napi_key_env = "DEEPSEEK_API_KEY"', **AMBIENT)
    assert models.resolve(found, "Claude-Sonnet-5-6").provider == "anthropic"
    assert models.resolve(found, "ft:gpt-5:acme::1").provider == "openai"
    for alias, advice in {
        "m": 'provider = "deepseek"',
        "Anthropic:claude-sonnet-5-6": 'provider = "anthropic" and name = "claude-sonnet-5-6"',
        "groq/llama": 'provider = "groq" and name = "llama"',
        "llama3:8b": "its base_url",
    }.items():
        with pytest.raises(UsageError, match=advice):
            models.resolve(found, alias)
    assert models.resolve(settings(OPENAI_BASE_URL="http://127.0.0.1:9/v1"), "llama3:8b").provider == "openai-chat"


def test_a_cookie_and_the_secrets_in_extra_body_are_hidden(settings):
    body = '{api_key = "first-0123", sources = [{login = {key = "second-0123"}}], prompt_cache_key = "support-0123"}'
    found = settings(f'[models.m]\nheaders = {{Cookie = "a=b; session=third-0123"}}\nextra_body = {body}')
    assert found.scrubber()("first-0123 second-0123 third-0123 support-0123") == "[redacted] " * 3 + "support-0123"
    assert "-0123" not in json.dumps(_public(found)["models"])


@pytest.mark.parametrize(("tier", "is_known"), [("priority", False), ("flex", False), ("default", True)])
def test_another_service_tier_has_no_list_price(settings, tier, is_known):
    toml = f'[models.gpt-5]\nextra_body = {{service_tier = "{tier}"}}\n'
    listed, own = (
        prices.cost(models.resolve(settings(toml + more, OPENAI_API_KEY=KEY), "gpt-5"), Usage(input_tokens=10**6))
        for more in ("", "input_price = 3\noutput_price = 9")
    )
    assert (listed is not None, own) == (is_known, 3)


def test_a_real_name_close_to_an_alias_is_no_typo(settings):
    toml = '[models.claude-sonnet]\nname = "claude-sonnet-5-6"\n[models.claude-haiku]\nname = "claude-haiku-5-5"'
    found = settings(toml, ANTHROPIC_API_KEY=KEY)
    assert [models.resolve(found, name).provider for name in (found.model, "claude-haiku-5-5")] == ["anthropic"] * 2
    with pytest.raises(UsageError, match="Did you mean 'claude-haiku'"):
        models.resolve(settings(f'{toml}\nbase_url = "http://127.0.0.1:9"'), "claude-haiku-5-5")


@pytest.mark.parametrize(("provider", "path"), [("anthropic", "/v1/"), ("google", "/v1beta"), ("deepseek", "/v1")])
def test_the_default_address_with_its_version_gets_the_usual_key(settings, provider, path):
    for root, key in ((PROVIDERS[provider].base_url, "ambient-key-1"), ("http://127.0.0.1:9", None)):
        found = settings(f'[models.m]\nprovider = "{provider}"\nbase_url = "{root}{path}"', **AMBIENT)
        assert models.address(found, "m").key == key
