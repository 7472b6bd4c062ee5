"""Builds pydantic-ai's model for a provider. Each SDK is imported only when its provider is used.

Every client gets its address and a placeholder key, so that it looks for neither in the environment. `HttpClient`
adds the real key. No client retries, since Temporal does.
"""

from __future__ import annotations

import json
import re
import warnings
from typing import Any, cast

from pydantic_ai.models import Model, infer_model
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.providers import Provider, infer_provider_class

from hardwon.llm.http import CONNECT_TIMEOUT, HttpClient
from hardwon.settings.models import Address
from hardwon.settings.providers import COMPATIBLE, PROVIDERS
from hardwon.util.http import may_use_proxy, without_login

_PLACEHOLDER_KEY = "none"
_BEDROCK_READ_TIMEOUT = 3600
_FAMILIES = {"groq": "groq/", "mistral": "mistral/", "xai": "x-ai/"}
"""Providers that are reached without their own SDKs, with the prefix by which the library knows their models."""
_PROFILE: dict[str, Any] = {
    "deprecation": None,  # hardwon reports a retirement itself
    "thinking_tags": ("<\0>", "</\0>"),  # never match: hardwon's parser knows when <think> is only text
    "openai_chat_supports_max_completion_tokens": False,  # many servers ignore it, and the rest say that they need it
}
_OPENAI_NAME = re.compile(r"(ft:)?(gpt-[345]|chatgpt-|o\d)")
"""The names for which the library knows whether the model reasons. Any other, such as a deployment's, may reason."""
_MAY_REASON = dict.fromkeys(
    ("supports_thinking", "openai_supports_encrypted_reasoning_content", "openai_supports_phase"), True
)


def build_model(address: Address, name: str, http: HttpClient) -> Model:
    """Return the library's model for a name at an address, with `http` as its client."""
    url, profile = without_login(address.base_url), cast(ModelProfile, _PROFILE)
    match PROVIDERS[address.provider].api:
        case "messages":
            from anthropic import AsyncAnthropic
            from pydantic_ai.models.anthropic import AnthropicModel, AnthropicStaleThinkingBlockWarning
            from pydantic_ai.providers.anthropic import AnthropicProvider

            # A compaction is bound to cause this warning, and the call gets a note in its place.
            warnings.filterwarnings("ignore", re.escape(repr(name)), AnthropicStaleThinkingBlockWarning)
            client = AsyncAnthropic(
                api_key=_PLACEHOLDER_KEY, base_url=url.removesuffix("/v1"), max_retries=0, http_client=http
            )
            return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client), profile=profile)
        case "gemini":
            from pydantic_ai.models.google import GoogleModel

            return GoogleModel(name, provider=_google(address, http), profile=profile)
        case "converse":
            from pydantic_ai.models.bedrock import BedrockConverseModel

            return BedrockConverseModel(name, provider=_bedrock(address), profile=profile)
        case "responses":
            from pydantic_ai.models.openai import OpenAIResponsesModel

            if not _OPENAI_NAME.match(name):
                profile = cast(ModelProfile, _PROFILE | _MAY_REASON)
            return OpenAIResponsesModel(name, provider=_on_openai_sdk(address, http), profile=profile)
        case "chat":
            from hardwon.llm.chat_model import ChatModel

            provider = _on_openai_sdk(address, http)
            if address.provider in ("openrouter", "cerebras", "zai"):
                dialect = type(infer_model(f"{address.provider}:{name}", lambda _: provider))
                combined = type(dialect.__name__, (ChatModel, dialect), {})
                return cast(Model, combined(name, provider=provider, profile=profile))
            return ChatModel(name, provider=provider, profile=profile)


def _on_openai_sdk(address: Address, http: HttpClient) -> Provider[Any]:
    from openai import AsyncOpenAI
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    client = AsyncOpenAI(
        api_key=_PLACEHOLDER_KEY, base_url=without_login(address.base_url), max_retries=0, http_client=http
    )
    if PROVIDERS[address.provider].api == "chat":
        _skip_type_checks(client.chat.completions, "messages")
    else:
        _skip_type_checks(client.responses, "input")
    if address.provider == COMPATIBLE:
        # Nothing is known of this server, so it is sent what the settings ask for, and may refuse it.
        anything = ModelProfile(supports_thinking=True, supports_json_schema_output=True)
        return OpenAICompatibleProvider(COMPATIBLE, openai_client=client, profile=lambda _: anything)
    if prefix := _FAMILIES.get(address.provider):
        return OpenAICompatibleProvider(
            address.provider,
            openai_client=client,
            profile=lambda name: OpenAICompatibleProvider.model_profile(prefix + name),
        )
    provider_class: Any = infer_provider_class(address.provider.removesuffix("-chat"))
    return cast(Provider[Any], provider_class(openai_client=client))


def _skip_type_checks(resource: Any, field: str) -> None:
    """Make an OpenAI resource send the conversation as an extra field of the body, which replaces the typed one.

    The SDK would otherwise check every message against its type hints at every turn. That changes nothing in plain
    JSON, and takes nearly half of a request's CPU time.
    """
    create = resource.create

    async def create_unchecked(*, extra_body: dict[str, Any] | None = None, **arguments: Any) -> Any:
        extra_body = {field: arguments[field], **(extra_body or {})}
        return await create(**{**arguments, field: []}, extra_body=extra_body)

    resource.create = create_unchecked


def _google(address: Address, http: HttpClient) -> Provider[Any]:
    from google.genai import Client, types
    from pydantic_ai.providers.google import GoogleProvider

    options = types.HttpOptions(
        base_url=without_login(address.base_url).removesuffix("/v1beta"),
        api_version="v1beta",
        httpx_async_client=http,
        retry_options=types.HttpRetryOptions(attempts=1),
        extra_body=json.loads(address.extra_body) or None,
    )
    return GoogleProvider(client=Client(vertexai=False, api_key=_PLACEHOLDER_KEY, http_options=options))


def _bedrock(address: Address) -> Provider[Any]:
    """Return Bedrock's provider, which uses boto3's own HTTP client. Only the default address gets AWS's login."""
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config
    from pydantic_ai.providers.bedrock import BedrockProvider

    region = re.search(r"\.([a-z]+(?:-[a-z]+)+-\d+)\.", address.base_url)
    config = Config(
        signature_version="v4" if address.ambient and not address.key else UNSIGNED,
        retries={"total_max_attempts": 1},
        connect_timeout=CONNECT_TIMEOUT,
        read_timeout=_BEDROCK_READ_TIMEOUT,
        proxies=None if may_use_proxy(address.base_url) else {},
    )
    client = boto3.Session().client(
        "bedrock-runtime",
        region_name=region[1] if region else "us-east-1",
        endpoint_url=without_login(address.base_url),
        config=config,
    )
    return BedrockProvider(bedrock_client=client)
