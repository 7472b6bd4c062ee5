"""Resolves a model's name under a project's settings, and decides which key may go to which address."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit

from hardwon.core.records import ModelSpec
from hardwon.errors import UsageError
from hardwon.settings.loading import FILE, Settings
from hardwon.settings.providers import COMPATIBLE, PROVIDERS, default_model, maker
from hardwon.settings.schema import ModelEntry, web_address
from hardwon.stack.local import MODEL_CONTEXT_WINDOW, LocalStack, model_name
from hardwon.util.http import without_login

LOCAL = "local"
_LOCAL_DEFAULTS = {
    "protocol": "text",
    "context_window": MODEL_CONTEXT_WINDOW,
    "max_tokens": 1024,
    "input_price": 0,
    "output_price": 0,
}
_STANDARD_TIERS = ("auto", "default", "standard", "standard_only", "on_demand")
"""The values of `service_tier` that are billed at the list price."""

NO_MODEL = """\
There is no model to call. Do one of these:
  - set OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY to use that provider
  - set OPENAI_BASE_URL, and --model, to use any OpenAI-compatible server
  - pass --model local to download and run a small model on this machine"""


@dataclass(frozen=True)
class Address:
    """Where a model's requests go, and what is sent with each. Only a worker holds this, never the journal."""

    base_url: str
    key: str | None = field(repr=False)
    key_name: str
    """The name of the variable or setting for the key, as error messages give it."""
    ambient: bool = False
    """Whether this is the provider's default address with its usual key, which its other variables go to too."""
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    provider: str = COMPATIBLE
    extra_body: str = field(default="{}", repr=False)
    """The fields to add to each request, as JSON."""

    def all_headers(self) -> dict[str, str]:
        """Return the headers that go to this address, its key or login among them."""
        url, key_header = urlsplit(self.base_url), PROVIDERS[self.provider].key_header
        # OpenAI's client never calls without a key, so a server that needs none may still expect the header.
        key = self.key or ("none" if self.ambient and self.provider == COMPATIBLE else None)
        login = {key_header: f"Bearer {key}" if key_header == "authorization" else key} if key else {}
        if url.password and (self.ambient or "authorization" not in login):
            pair = unquote(f"{url.username}:{url.password}")
            login["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        return login | {name.lower(): value for name, value in self.headers}

    def url(self, path: str) -> str:
        """Return the URL of a path under this address, with its query and without its login."""
        query = urlsplit(self.base_url).query
        return without_login(self.base_url) + path + (f"?{query}" if query else "")


def resolve(settings: Settings, alias: str, *, with_fallback: bool = True) -> ModelSpec:
    """Return the spec that a run stores for a model. Raise UsageError if these settings give no way to call it."""
    entry = settings.file.models.get(alias, ModelEntry())
    declared = alias in settings.file.models
    if not declared:
        _refuse_typo(settings, alias)
    chosen = entry.model_dump(
        exclude={"name", "provider", "base_url", "api_key_env", "headers", "extra_body", "fallback"}
    )
    tier = entry.extra_body.get("service_tier") or entry.extra_body.get("serviceTier")
    chosen["has_list_price"] = tier is None or str(tier).lower() in _STANDARD_TIERS
    if is_local(settings, alias):
        name, endpoint = model_name(settings.file.local_model), LOCAL
        chosen |= {key: value for key, value in _LOCAL_DEFAULTS.items() if key not in entry.model_fields_set}
    else:
        found = address(settings, alias)
        name, endpoint, chosen["provider"] = entry.name or alias, without_login(found.base_url), found.provider
    try:
        fallback = resolve(settings, entry.fallback, with_fallback=False) if entry.fallback and with_fallback else None
    except UsageError as error:
        raise UsageError(
            f"Model {alias!r} has the fallback {entry.fallback!r}, which cannot be called. {error}"
        ) from None
    return ModelSpec(alias=alias, name=name, endpoint=endpoint, declared=declared, fallback=fallback, **chosen)


def _refuse_typo(settings: Settings, name: str) -> None:
    """Raise UsageError for a name close to an alias, as it could send a private server's prompts to a provider."""
    entries = settings.file.models
    at_maker = [
        entry.name for entry in entries.values() if not entry.base_url and entry.provider in (None, maker(name))
    ]
    if name in (LOCAL, default_model(settings.env, entries), *at_maker):
        return
    aliases = [alias for alias, entry in entries.items() if entry.name]
    if near := get_close_matches(name, aliases, n=1, cutoff=0.75):
        raise UsageError(
            f"Unknown model {name!r}. Did you mean {near[0]!r}? If not, add an empty [models] entry for it."
        )


def with_fallbacks(specs: Iterable[ModelSpec]) -> list[ModelSpec]:
    return [spec for model in specs for spec in (model, model.fallback) if spec]


def any_local(specs: Iterable[ModelSpec]) -> bool:
    return any(spec.endpoint == LOCAL for spec in with_fallbacks(specs))


def is_local(settings: Settings, alias: str) -> bool:
    entry = settings.file.models.get(alias, ModelEntry())
    return (entry.name or alias) == LOCAL and entry.base_url is None and entry.provider is None


def provider_of(settings: Settings, alias: str) -> str:
    """Return the provider that a model names, or else the one that its address or its name implies.

    Raise UsageError if only the name is there to go by, and it or the key points to another provider.
    """
    entry = settings.file.models.get(alias, ModelEntry())
    if entry.provider:
        return entry.provider
    if entry.base_url or "OPENAI_BASE_URL" in settings.env or is_local(settings, alias):
        return COMPATIBLE
    name = entry.name or alias
    table = f'[models."{alias}"]'
    # No maker has a colon or a slash in a model's name, except in the names of OpenAI's fine-tuned models.
    if (prefixed := re.match(r"([^:/]*)[:/](.*)", name)) and not name.startswith("ft:"):
        prefix, rest = prefixed[1].lower(), prefixed[2]
        fix = f'provider = "{prefix}" and name = "{rest}"' if prefix in PROVIDERS else "its provider or its base_url"
        raise UsageError(f"The model name {name!r} does not choose a provider. In {FILE}, set {fix} under {table}.")
    implied = maker(name)
    owners = [owner for owner, each in PROVIDERS.items() if (entry.api_key_env or "").upper() in each.key_variables]
    if owners and implied not in owners:
        raise UsageError(
            f"Model {alias!r} would send {entry.api_key_env} to {implied}. "
            f'Set provider = "{owners[0]}", or a base_url, under {table}.'
        )
    return implied


def address(settings: Settings, alias: str) -> Address:
    """Return a model's address with its key. Raise UsageError if the address, the key or the SDK is missing."""
    entry = settings.file.models.get(alias, ModelEntry())
    extra_body = json.dumps(entry.extra_body)
    if is_local(settings, alias):
        served = LocalStack(settings.home, cache=settings.cache).model()
        if served is None:
            raise UsageError("The local model is not installed. Run `hardwon up --model local`.")
        return Address(served.base_url, None, "the local model", extra_body=extra_body)

    name = provider_of(settings, alias)
    provider, default = PROVIDERS[name], _default_url(name, settings.env)
    base_url = _api_root(name, entry.base_url) if entry.base_url else default
    if base_url is None:
        variable = "AWS_REGION" if name == "bedrock" else provider.url_variable
        raise UsageError(f"Model {alias!r} has no address. Set {variable}, or give it a base_url.")
    usual_key = next((key for key in provider.key_variables if key in settings.env), provider.key_variables[-1])
    is_default = base_url.removesuffix(provider.optional_path) == (default or "").removesuffix(provider.optional_path)
    key_name = entry.api_key_env or (usual_key if is_default else None)
    key = settings.env.get(key_name or "")
    # Bedrock can sign with AWS's credentials, and a server at an address of the user's own may need no key.
    needs_key = name != "bedrock" and not entry.base_url and provider.url_variable not in settings.env
    if not key and needs_key and not (entry.provider or entry.api_key_env) and name == "openai":
        raise UsageError(NO_MODEL if settings.local_stack else NO_MODEL.rpartition("\n")[0])
    if not key and (needs_key or entry.api_key_env):
        raise UsageError(f"Model {alias!r} takes its key from {key_name}, which is not set. Set it, or put it in .env.")
    if key and not (key.isascii() and key.isprintable()):
        raise UsageError(f"{key_name} holds characters that no key has, such as curly quotes. Copy it again.")
    if provider.extra and not _is_installed(provider.extra[1]):
        raise UsageError(f"Model {alias!r} needs the SDK of {name}. Run: pip install 'hardwon[{provider.extra[0]}]'")
    ambient = is_default and key_name in provider.key_variables
    headers = (_ambient_headers(name, settings.env) if ambient else {}) | entry.headers
    key_name = key_name or f"api_key_env in [models.{alias}]"
    return Address(base_url, key, key_name, ambient, tuple(headers.items()), name, extra_body)


def _default_url(name: str, env: Mapping[str, str]) -> str | None:
    provider = PROVIDERS[name]
    if url := env.get(provider.url_variable or ""):
        try:
            return _api_root(name, web_address(url))
        except ValueError as error:
            raise UsageError(f"{provider.url_variable}: {error}.") from None
    if name == "bedrock" and (region := env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION")):
        return f"https://bedrock-runtime.{region}.amazonaws.com"
    return provider.base_url


def _api_root(name: str, url: str) -> str:
    """Return a base URL in one spelling. Azure shows its users only the host, under which the API lies."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/") or ("/openai/v1" if name.startswith("azure") else "")
    return parts._replace(path=path, fragment="").geturl()


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # its parent package is missing too
        return False


def _ambient_headers(name: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return the headers that the provider's SDK takes from the environment. It would not find them in .env."""
    named: dict[str, str | None] = {}
    lines = env.get("ANTHROPIC_CUSTOM_HEADERS", "") if name == "anthropic" else ""
    if name in ("openai", COMPATIBLE):
        named = {"OpenAI-Organization": env.get("OPENAI_ORG_ID"), "OpenAI-Project": env.get("OPENAI_PROJECT_ID")}
        lines = env.get("OPENAI_CUSTOM_HEADERS", "")
    custom = (line.partition(":") for line in lines.splitlines())
    headers = named | {header.strip(): value.strip() for header, _, value in custom}
    return {header: value for header, value in headers.items() if value}
