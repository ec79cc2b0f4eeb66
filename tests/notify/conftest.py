import asyncio
from contextlib import AsyncExitStack

import pytest

from holodeck import Runtime
from holodeck.notify import notifier
from tests.runs.desk import Desk, obey
from tests.support.receiver import Receiver
from tests.support.waiting import until

TABLES = ("notify/new", "notify/outbox", "notify/quotes")


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(notifier, "INTERVAL", 0.05)
    monkeypatch.setattr(notifier, "SLACK_PACE", 0)


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def slack():
    with Receiver(slack=True) as running:
        yield running


@pytest.fixture
def desk(tmp_path, model, write_agent):
    model.otherwise = obey
    return Desk(tmp_path)


@pytest.fixture
async def start(receiver, slack, desk):
    """Opens runtimes, which close before the receivers do."""
    async with AsyncExitStack() as runtimes:

        async def start(agent, store=None, **options):
            return await runtimes.enter_async_context(Runtime(agent, store=store, **options))

        yield start


async def say(runtime, message, id=None, **options):
    return await (await runtime.session(id, **options).submit(message)).result()


async def listed(runtime, *statuses):
    """The undelivered notifications, once they are exactly these."""
    async with asyncio.timeout(60):
        while True:
            found = await runtime.notifications()
            if [each.status for each in found] == [*statuses]:
                return found
            await asyncio.sleep(0.01)


async def rows(runtime):
    return [row for table in TABLES for _, row in await runtime._store.rows("desk", table)]


async def leaves_no_rows(runtime):
    async with asyncio.timeout(30):
        while await rows(runtime):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def heard(runtime, receiver, count=0):
    """All that the receiver has taken, once that is so many and nothing is on its way."""
    await until(lambda: len(receiver.taken) >= count)
    await listed(runtime)
    return receiver.taken
