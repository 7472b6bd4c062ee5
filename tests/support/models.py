"""Calling a scripted model through each API, with no worker."""

from contextlib import asynccontextmanager

from hardwon.core.messages import Message
from hardwon.llm.draft import Draft
from hardwon.llm.endpoint import Endpoint
from hardwon.llm.parameters import Request
from hardwon.settings.models import Address

KEY = "key-12345678"
MODELS = {"openai-chat": "small", "openai": "gpt-6.2-sol", "anthropic": "claude-sonnet-5-6"}
"""A model for each API that a scripted model speaks, by provider."""


@asynccontextmanager
async def endpoint(url, provider="openai-chat", name=None, scrub=None, **address):
    opened = Endpoint(Address(url, KEY, "KEY", provider=provider, **address), name or MODELS[provider], scrub)
    try:
        yield opened
    finally:
        await opened.close()


def hello(*more, stream=True, **options):
    messages = [Message.of("system", "Be brief."), Message.of("user", "Hello"), *more]
    return Request(messages, stream=Draft() if stream else None, **{"timeout": 30, "max_tokens": 500} | options)


def entry(alias, provider, url, *lines):
    """Return a [models] entry for the scripted model."""
    return "\n".join(
        [f"[models.{alias}]", f'provider = "{provider}"', f'name = "{MODELS[provider]}"', f'base_url = "{url}"', *lines]
    )
