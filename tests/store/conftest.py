import pytest

from holodeck.store.memory import MemoryStore
from holodeck.store.nats import NatsStore
from holodeck.store.sqlite import SqliteStore
from tests.support.nats import Nats


@pytest.fixture
def nats(tmp_path):
    with Nats(tmp_path) as running:
        yield running


@pytest.fixture(params=["memory", "sqlite", "nats"])
async def store(request, tmp_path):
    if request.param == "memory":
        opened = MemoryStore(3600, lambda key: False)
    elif request.param == "sqlite":
        opened = await SqliteStore.open(tmp_path / "sessions.db")
    else:
        opened = await NatsStore.open(request.getfixturevalue("nats").url, {})
    yield opened
    await opened.close()
