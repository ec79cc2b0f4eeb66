from contextlib import AsyncExitStack

import pytest

from holodeck import Runtime
from tests.support.stores import location as location

PRICE = {"input": 1000, "output": 10_000}
"""A scripted request, of 11 and 7 tokens, costs $0.081."""


@pytest.fixture
async def start(write_agent):
    """Opens runtimes of a priced agent with a tool, as so many processes would."""
    async with AsyncExitStack() as runtimes:

        async def start(provider="openai", options=(), **sections):
            sections.setdefault("model", {"price": PRICE})
            path = write_agent(provider, functions="def look():\n    return 1", **sections)
            return await runtimes.enter_async_context(Runtime(path, **dict(options)))

        yield start
