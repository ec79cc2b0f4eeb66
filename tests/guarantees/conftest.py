from contextlib import AsyncExitStack

import pytest

from holodeck import Runtime
from holodeck.store.sqlite import file as sqlite_file
from tests.support.puppet import Puppet


@pytest.fixture
def puppet():
    return Puppet()


@pytest.fixture
async def start(write_agent, puppet):
    """Opens runtimes on one SQLite store, as so many processes would.

    They resume nothing, so that each cut shows as an ending. `tests/recovery/` has the default.
    """
    path = write_agent(execution={"recovery": "interrupt"})
    async with AsyncExitStack() as runtimes:

        async def start(**options):
            options.setdefault("backend", puppet)
            return await runtimes.enter_async_context(Runtime(path, **options))

        yield start


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(sqlite_file, "LOCK_PATIENCE", 0.05)
