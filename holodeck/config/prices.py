"""What a model's tokens cost: by its `price`, or else by the `genai-prices` package, offline."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from holodeck.config.section import Model, Price
from holodeck.messages.values import TokenUsage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Pricing = Callable[[TokenUsage], float]
"""Dollars for one model request."""

LOCAL_CONTEXT_WINDOW = 8192
_PROVIDER_IDS = {
    "openai": "openai",
    "azure_openai": "azure",
    "anthropic": "anthropic",
    "google": "google",
}


def pricing(model: Model) -> Pricing | None:
    """None if the price is unknown. The first use of the package blocks for about a second."""
    if model.price:
        return _stated(model.price)
    if model.provider not in _PROVIDER_IDS:
        return None
    # A gateway has prices of its own. Any other address is taken for a proxy to the provider.
    return (_listed(model.name, url=model.endpoint) if model.endpoint else None) or _listed(
        model.name, provider=_PROVIDER_IDS[model.provider]
    )


def context_window(model: Model) -> int | None:
    """In tokens, if it is stated or listed. This may block as `pricing` does."""
    if model.context_window or model.provider not in _PROVIDER_IDS:
        return model.context_window or (LOCAL_CONTEXT_WINDOW if model.provider == "local" else None)
    import genai_prices

    with suppress(LookupError):
        nothing = genai_prices.Usage(input_tokens=0, output_tokens=0)
        found = genai_prices.calc_price(
            nothing, model.name, provider_id=_PROVIDER_IDS[model.provider]
        )
        return found.model.context_window
    return None


def listed_cost(model: "ModelInfo", used: TokenUsage) -> float:
    """The package's own sum checks the whole price list anew, at a fifth of a tool call's CPU."""
    from genai_prices.types import calc_unit_price

    prices, sent = model.get_prices(datetime.now(UTC)), used.prompt_tokens
    cached = 0 if prices.cache_read_mtok is None else min(used.cached_tokens, sent)
    parts = [
        (prices.input_mtok, sent - cached, 10**6),
        (prices.cache_read_mtok, cached, 10**6),
        (prices.output_mtok, used.completion_tokens, 10**6),
        (prices.requests_kcount, 1, 1000),
    ]
    return float(sum(calc_unit_price(price, count, sent, per) for price, count, per in parts))


def _stated(price: Price) -> Pricing:
    return lambda used: (
        (used.prompt_tokens * price.input + used.completion_tokens * price.output) / 1e6
    )


def _listed(name: str, *, provider: str | None = None, url: str | None = None) -> Pricing | None:
    import genai_prices

    with suppress(LookupError):
        nothing = genai_prices.Usage(input_tokens=0, output_tokens=0)
        found = (
            genai_prices.calc_price(nothing, name, provider_api_url=url)
            if url
            else genai_prices.calc_price(nothing, name, provider_id=provider)
        )
        cost = partial(listed_cost, found.model)
        # The package lists some models without a price.
        return cost if cost(TokenUsage(1000, 1000, 2000)) else None
    return None
