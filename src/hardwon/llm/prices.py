"""Prices a model call, by the settings' prices or by the list prices in genai-prices."""

from __future__ import annotations

import re
from contextlib import suppress

from hardwon.core.records import ModelSpec, Usage
from hardwon.errors import UsageError

_ONE_SELLER = re.compile(r"(?:gpt-(?!oss)|o\d|chatgpt-|claude-|gemini-|grok-)", re.IGNORECASE)
"""The models that cost their maker's list price behind any gateway. An open model may be hosted at any price."""
_SAMPLE_TOKENS = 1000
"""The input tokens of the imaginary call that is priced to compare the cache's list prices with plain input."""


def cost(model: ModelSpec, usage: Usage) -> float | None:
    """Return US dollars, or None if the price is unknown."""
    cached = min(usage.cached_tokens, usage.input_tokens)
    written = min(usage.cache_write_tokens, usage.input_tokens - cached)
    if model.input_price is None or model.output_price is None:
        if not model.has_list_price:
            return None
        return _list_price(model, usage.input_tokens, usage.output_tokens, cached, written)
    total = (usage.input_tokens - cached - written) * model.input_price + usage.output_tokens * model.output_price
    if cached:
        price = model.cached_price
        total += cached * (model.input_price * _list_ratio(model, cached=_SAMPLE_TOKENS) if price is None else price)
    if written:
        price = model.cache_write_price
        total += written * (model.input_price * _list_ratio(model, written=_SAMPLE_TOKENS) if price is None else price)
    return total / 1e6


def priced(model: ModelSpec, usage: Usage) -> Usage:
    """Return a reply's usage with its cost. The cost is unknown if the provider reported no tokens."""
    return usage.model_copy(update={"cost": cost(model, usage) if usage.total_tokens else None})


def require(model: ModelSpec) -> None:
    """Raise UsageError if the model's price is unknown."""
    if cost(model, Usage()) is None:
        raise UsageError(
            f"The price of the model {model.alias!r} is unknown, so a cost budget cannot be kept. "
            f'Set input_price and output_price under [models."{model.alias}"], or set a budget of tokens.'
        )


def _list_ratio(model: ModelSpec, *, cached: int = 0, written: int = 0) -> float:
    """Return what a cache's tokens cost on the list, as a multiple of other input. It is 1 for an unknown model."""
    plain, with_cache = (
        _list_price(model, _SAMPLE_TOKENS, 0, 0, 0),
        _list_price(model, _SAMPLE_TOKENS, 0, cached, written),
    )
    return with_cache / plain if plain and with_cache is not None else 1


def _list_price(model: ModelSpec, read: int, output: int, cached: int, written: int) -> float | None:
    import genai_prices

    used = genai_prices.Usage(
        input_tokens=read, output_tokens=output, cache_read_tokens=cached, cache_write_tokens=written
    )
    sellers: list[str | None] = [model.endpoint]
    if _ONE_SELLER.match(model.name):
        sellers.append(None)  # None looks the price up by the model's name alone
    for seller in sellers:
        with suppress(LookupError):
            return float(genai_prices.calc_price(used, model.name, provider_api_url=seller).total_price)
    return None
