from contextlib import AsyncExitStack

import pytest

from holodeck import Runtime
from tests.support.nats import Nats


@pytest.fixture
def nats(tmp_path):
    with Nats(tmp_path) as running:
        yield running


@pytest.fixture
async def node(nats):
    """Opens a runtime on the NATS store, in this process, until the test ends."""
    async with AsyncExitStack() as stack:

        async def start(agent, **options):
            runtime = await stack.enter_async_context(Runtime(agent, store=nats.url, **options))
            await runtime.start_backend()
            return runtime

        yield start
