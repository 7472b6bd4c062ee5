"""What a model's name means under a project's settings, and which key may go where."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from hardwon.core.records import ModelSpec
from hardwon.errors import UsageError
from hardwon.settings.loading import Settings
from hardwon.settings.schema import ModelEntry, web_address
from hardwon.stack.local import MODEL_CONTEXT_WINDOW, LocalStack, model_name
from hardwon.util.urls import without_login

LOCAL = "local"
OPENAI = "https://api.openai.com/v1"
_LOCAL_DEFAULTS = {
    "protocol": "text",
    "context_window": MODEL_CONTEXT_WINDOW,
    "max_tokens": 1024,
    "input_price": 0,
    "output_price": 0,
}

NO_MODEL = """\
There is no model to call. Do one of these:
  - set OPENAI_API_KEY to use OpenAI
  - set OPENAI_BASE_URL, and --model, to use any OpenAI-compatible server
  - pass --model local to download and run a small model on this machine"""


@dataclass(frozen=True)
class Address:
    base_url: str
    key: str | None = field(repr=False)
    key_name: str
    """The variable that holds the key, or would."""
    ambient: bool = False
    """Whether OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and their like are meant for this address."""
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """If so, what they say. The OpenAI client would not find them in .env."""


def resolve(settings: Settings, alias: str, *, with_fallback: bool = True) -> ModelSpec:
    """Describe a model. Raise UsageError if these settings give no way to call it."""
    entry = settings.file.models.get(alias, ModelEntry())
    declared = alias in settings.file.models
    # A slip in the nickname of a private server's model would send the prompt to the default server.
    nicknames = [name for name, other in settings.file.models.items() if other.name]
    if not declared and alias != LOCAL and (near := get_close_matches(alias, nicknames, n=1, cutoff=0.75)):
        raise UsageError(
            f"Unknown model {alias!r}. Did you mean {near[0]!r}? If not, add an empty [models] entry for it."
        )
    chosen = entry.model_dump(exclude={"name", "base_url", "api_key_env", "fallback"})
    if is_local(settings, alias):
        name, endpoint = model_name(settings.file.local_model), LOCAL
        chosen |= {key: value for key, value in _LOCAL_DEFAULTS.items() if key not in entry.model_fields_set}
    else:
        name, endpoint = entry.name or alias, without_login(address(settings, alias).base_url)
    try:
        fallback = resolve(settings, entry.fallback, with_fallback=False) if entry.fallback and with_fallback else None
    except UsageError as error:
        raise UsageError(
            f"Model {alias!r} has the fallback {entry.fallback!r}, which cannot be called. {error}"
        ) from None
    return ModelSpec(alias=alias, name=name, endpoint=endpoint, declared=declared, fallback=fallback, **chosen)


def with_fallbacks(specs: Iterable[ModelSpec]) -> list[ModelSpec]:
    return [spec for model in specs for spec in (model, model.fallback) if spec]


def any_local(specs: Iterable[ModelSpec]) -> bool:
    return any(spec.endpoint == LOCAL for spec in with_fallbacks(specs))


def is_local(settings: Settings, alias: str) -> bool:
    entry = settings.file.models.get(alias, ModelEntry())
    return (entry.name or alias) == LOCAL and entry.base_url is None


def address(settings: Settings, alias: str) -> Address:
    if is_local(settings, alias):
        served = LocalStack(settings.home, cache=settings.cache).model()
        if served is None:
            raise UsageError("The local model is not installed. Run `hardwon up --model local`.")
        return Address(served.base_url, None, "the local model")

    entry = settings.file.models.get(alias, ModelEntry())
    try:
        default = web_address(settings.env.get("OPENAI_BASE_URL", OPENAI)).rstrip("/")
    except ValueError as error:
        raise UsageError(f"OPENAI_BASE_URL: {error}.") from None
    base_url = (entry.base_url or default).rstrip("/")
    key_name = entry.api_key_env or ("OPENAI_API_KEY" if base_url == default else None)
    key = settings.env.get(key_name or "")
    if entry.api_key_env and not key:
        raise UsageError(f"Model {alias!r} takes its key from {key_name}, which is not set. Set it, or put it in .env.")
    if not key and not entry.base_url and "OPENAI_BASE_URL" not in settings.env:
        raise UsageError(NO_MODEL if settings.local_stack else NO_MODEL.rpartition("\n")[0])
    if key and not (key.isascii() and key.isprintable()):
        raise UsageError(f"{key_name} holds characters that no key has, such as curly quotes. Copy it again.")
    ambient = base_url == default and key_name == "OPENAI_API_KEY"
    headers = _openai_headers(settings.env) if ambient else ()
    return Address(base_url, key, key_name or f"api_key_env in [models.{alias}]", ambient, headers)


def _openai_headers(env: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    named = {"OpenAI-Organization": env.get("OPENAI_ORG_ID"), "OpenAI-Project": env.get("OPENAI_PROJECT_ID")}
    custom = (line.partition(":") for line in env.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
    headers = named | {name.strip(): value.strip() for name, _, value in custom}
    return tuple((name, value) for name, value in headers.items() if value)
