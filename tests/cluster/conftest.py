from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from holodeck import Runtime
from tests.support.nats import Nats


@pytest.fixture
def nats(tmp_path):
    with Nats(tmp_path) as running:
        yield running


def pytest_generate_tests(metafunc):
    """A test runs on both shared stores, unless it names `nats` or chooses for itself."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "shared" in metafunc.fixturenames and all("shared" not in mark.args[0] for mark in marks):
        kinds = ["nats"] if "nats" in metafunc.fixturenames else ["nats", "postgres"]
        metafunc.parametrize("shared", kinds, indirect=True)


@pytest.fixture
def shared(request):
    """A store's `url`, a `count` of its nodes, leases or rows, and its sessions' `state`.

    That leaves out the ledger, which a node writes up to a second after a turn.
    """
    if request.param == "nats":
        nats = request.getfixturevalue("nats")
        streams = {"nodes": "KV_holodeck_nodes", "leases": "KV_holodeck_leases"}
        streams["rows"] = "HOLODECK_ROWS"
        return SimpleNamespace(
            url=nats.url,
            count=lambda what: nats.stream_state(streams[what])["messages"],
            state=lambda: nats.counts("holodeck.journal.*.*.session.*"),
        )
    server = request.getfixturevalue("shared_postgres")
    schema = (url := server.new_schema()).rpartition("=")[2]
    tables = {"nodes": "nodes WHERE now() < expires_at", "leases": "leases", "rows": "rows"}
    return SimpleNamespace(
        url=url,
        count=lambda what: int(server.sql(f"SELECT count(*) FROM {schema}.{tables[what]}")),
        state=lambda: server.sql(f"SELECT sum(seq) FROM {schema}.journals WHERE kind = 'session'"),
    )


@pytest.fixture
async def node(shared):
    """Opens a runtime on the shared store, in this process, until the test ends."""
    async with AsyncExitStack() as stack:

        async def start(agent, **options):
            runtime = await stack.enter_async_context(Runtime(agent, store=shared.url, **options))
            await runtime.start_backend()
            return runtime

        yield start
