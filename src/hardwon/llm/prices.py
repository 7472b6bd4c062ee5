"""What a call cost, by the settings' prices or the list prices that genai-prices ships."""

from __future__ import annotations

import re
from contextlib import suppress

from hardwon.core.records import ModelSpec, Usage
from hardwon.errors import UsageError

_ONE_SELLER = re.compile(r"(?:gpt-(?!oss)|o\d|chatgpt-|claude-|gemini-|grok-)", re.IGNORECASE)
"""Behind a gateway these are still their maker's. An open model may be on any hardware, at any price."""


def cost(model: ModelSpec, usage: Usage, cached_tokens: int = 0) -> float | None:
    """Return US dollars, or None if the price is unknown."""
    if model.input_price is not None and model.output_price is not None:
        return (usage.input_tokens * model.input_price + usage.output_tokens * model.output_price) / 1e6
    import genai_prices

    used = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=min(cached_tokens, usage.input_tokens),
    )
    for seller in (model.endpoint, *([None] if _ONE_SELLER.match(model.name) else [])):
        with suppress(LookupError):
            return float(genai_prices.calc_price(used, model.name, provider_api_url=seller).total_price)
    return None


def require(model: ModelSpec) -> None:
    if cost(model, Usage()) is None:
        raise UsageError(
            f"The price of the model {model.alias!r} is unknown, so a cost budget cannot be kept. "
            f'Set input_price and output_price under [models."{model.alias}"], or set a budget of tokens.'
        )
