"""Backends that are used without a runtime, and an agent file whose provider is Google."""

from contextlib import AsyncExitStack

import pytest

from holodeck import load_agent
from holodeck.backends import BackendSelector
from tests.conftest import KEY
from tests.support.gemini_wire import GeminiWire


@pytest.fixture
async def open_session():
    async with AsyncExitStack() as backends:

        async def open_one(path, state=None):
            backend = await BackendSelector.create(load_agent(path))
            backends.push_async_callback(backend.teardown)
            return await backend.create_session(state)

        yield open_one


@pytest.fixture
def write_google(write_agent, model):
    model.wires[GeminiWire.PATH] = GeminiWire

    def write(**sections):
        block = {"name": "gemini-test", "api_key": KEY, "endpoint": model.url}
        return write_agent("google", **sections | {"model": block | sections.get("model", {})})

    return write
