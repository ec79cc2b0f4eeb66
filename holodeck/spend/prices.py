"""Looks up each model's price once, off the event loop."""

import asyncio

from anyio import to_thread

from holodeck.config.prices import Pricing, pricing
from holodeck.config.schema import Model
from holodeck.messages.values import TokenUsage


class Prices:
    """The prices of the models that a runtime has used."""

    def __init__(self) -> None:
        self._lookups: dict[object, asyncio.Future[Pricing | None]] = {}

    def look_up(self, model: Model) -> asyncio.Future[Pricing | None]:
        """Call it early, and the price is there when the first reply ends."""
        name = model.provider, model.name, model.endpoint, model.price
        if name not in self._lookups:
            self._lookups[name] = asyncio.ensure_future(to_thread.run_sync(pricing, model))
        return self._lookups[name]

    def is_known(self, model: Model) -> bool:
        lookup = self.look_up(model)
        return bool(model.price or (lookup.done() and lookup.result()))

    async def cost(self, model: Model, usage: TokenUsage) -> float | None:
        lookup = self.look_up(model)
        found = lookup.result() if lookup.done() else await asyncio.shield(lookup)
        return found(usage) if found else None

    async def close(self) -> None:
        await asyncio.gather(*self._lookups.values(), return_exceptions=True)
