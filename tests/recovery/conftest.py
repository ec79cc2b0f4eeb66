from contextlib import AsyncExitStack

import pytest

from holodeck import Runtime
from holodeck.journal import next_step
from holodeck.waits import sweep
from tests.support.puppet import Puppet


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(next_step, "FIRST_BACKOFF", 0.001)
    monkeypatch.setattr(sweep, "INTERVAL", 0.02)


@pytest.fixture
def puppet():
    return Puppet()


@pytest.fixture
async def start(write_agent, puppet):
    """Opens runtimes with recovery on, on one SQLite store, as so many processes would."""
    async with AsyncExitStack() as runtimes:

        async def start(execution=(), sections=(), **options):
            path = write_agent(
                execution={"recovery": "resume", **dict(execution)}, **dict(sections)
            )
            return await runtimes.enter_async_context(Runtime(path, backend=puppet, **options))

        yield start
