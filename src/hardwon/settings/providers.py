"""The providers that a model can name, and where each is found."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

Api = Literal["chat", "responses", "messages", "gemini", "converse"]

COMPATIBLE = "openai-chat"
"""Any server that speaks OpenAI's Chat Completions."""
DEFAULT_IN_0_1 = "gpt-4o"
"""The model that release 0.1 used when none was named."""


@dataclass(frozen=True)
class Provider:
    api: Api
    base_url: str | None
    key_variables: tuple[str, ...]
    url_variable: str | None = None
    """The variable that moves the provider's address, and its usual key with it."""
    key_header: str = "authorization"
    """`authorization` takes the key as a bearer token, and any other header takes it bare."""
    optional_path: str = ""
    """An end of the base URL that users may write or leave off."""
    default_model: str | None = None
    extra: tuple[str, str] | None = None
    """The extra of hardwon that the provider needs, and a module that it installs."""


_OPENAI = "https://api.openai.com/v1"

PROVIDERS = {
    "openai": Provider("responses", _OPENAI, ("OPENAI_API_KEY",), "OPENAI_BASE_URL", default_model="gpt-6.2-sol"),
    COMPATIBLE: Provider("chat", _OPENAI, ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    "anthropic": Provider(
        "messages",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        "ANTHROPIC_BASE_URL",
        optional_path="/v1",
        default_model="claude-sonnet-5-6",
    ),
    "google": Provider(
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        key_header="x-goog-api-key",
        optional_path="/v1beta",
        default_model="gemini-3.8-flash",
        extra=("google", "google.genai"),
    ),
    "azure": Provider("responses", None, ("AZURE_OPENAI_API_KEY",), "AZURE_OPENAI_ENDPOINT", key_header="api-key"),
    "azure-chat": Provider("chat", None, ("AZURE_OPENAI_API_KEY",), "AZURE_OPENAI_ENDPOINT", key_header="api-key"),
    "bedrock": Provider(
        "converse",
        None,
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        extra=("bedrock", "boto3"),
    ),
    "alibaba": Provider(
        "chat", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", ("ALIBABA_API_KEY", "DASHSCOPE_API_KEY")
    ),
    "cerebras": Provider("chat", "https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",)),
    "deepseek": Provider("chat", "https://api.deepseek.com", ("DEEPSEEK_API_KEY",), optional_path="/v1"),
    "fireworks": Provider("chat", "https://api.fireworks.ai/inference/v1", ("FIREWORKS_API_KEY",)),
    "groq": Provider("chat", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",)),
    "mistral": Provider("chat", "https://api.mistral.ai/v1", ("MISTRAL_API_KEY",)),
    "moonshotai": Provider("chat", "https://api.moonshot.ai/v1", ("MOONSHOTAI_API_KEY",)),
    "nebius": Provider("chat", "https://api.studio.nebius.com/v1", ("NEBIUS_API_KEY",)),
    "openrouter": Provider("chat", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    "sambanova": Provider("chat", "https://api.sambanova.ai/v1", ("SAMBANOVA_API_KEY",)),
    "together": Provider("chat", "https://api.together.xyz/v1", ("TOGETHER_API_KEY",)),
    "vercel": Provider("chat", "https://ai-gateway.vercel.sh/v1", ("VERCEL_AI_GATEWAY_API_KEY",)),
    "xai": Provider("chat", "https://api.x.ai/v1", ("XAI_API_KEY",)),
    "zai": Provider("chat", "https://api.z.ai/api/paas/v4", ("ZAI_API_KEY",)),
}


def maker(model: str) -> str:
    """Return the provider that a model's bare name goes to."""
    model = model.lower()
    if model.startswith("claude-"):
        return "anthropic"
    return "google" if model.startswith("gemini-") else "openai"


def default_model(env: Mapping[str, str], declared: Collection[str]) -> str:
    """Return a current model of the first provider that has a key or an address."""
    # Such an entry adjusted 0.1's default, and may be what keeps prompts on a private server.
    if DEFAULT_IN_0_1 in declared:
        return DEFAULT_IN_0_1
    defaults = {provider.default_model: provider for provider in PROVIDERS.values() if provider.default_model}
    usable = (
        model
        for model, provider in defaults.items()
        if any(name in env for name in (*provider.key_variables, provider.url_variable))
    )
    return next(usable, next(iter(defaults)))
