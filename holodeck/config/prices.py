"""What a model's tokens cost: by its `price`, or else by the `genai-prices` package, offline."""

from collections.abc import Callable
from contextlib import suppress

from holodeck.config.section import Model, Price
from holodeck.messages.values import TokenUsage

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

        def cost(used: TokenUsage) -> float:
            usage = genai_prices.Usage(
                input_tokens=used.prompt_tokens,
                cache_read_tokens=min(used.cached_tokens, used.prompt_tokens),
                output_tokens=used.completion_tokens,
            )
            return float(found.model.calc_price(usage, found.provider).total_price)

        # The package lists some models without a price.
        return cost if cost(TokenUsage(1000, 1000, 2000)) else None
    return None
