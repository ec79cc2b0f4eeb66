from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from holodeck import Runtime
from holodeck.storage.rows import OPEN_WORK
from holodeck.store.nats.stream import token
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
    """A store's `url`, a `count` of its nodes or leases, its `open_rows` and sessions' `state`.

    Those leave out the ledger, which a node writes up to a second after a turn.
    """
    if request.param == "nats":
        nats = request.getfixturevalue("nats")
        streams = {"nodes": "KV_holodeck_nodes", "leases": "KV_holodeck_leases"}
        open_rows = f"holodeck.row.*.{token(OPEN_WORK)}.>"
        return SimpleNamespace(
            url=nats.url,
            count=lambda what: nats.stream_state(streams[what])["messages"],
            open_rows=lambda: len(nats.counts(open_rows, "HOLODECK_ROWS") or ()),
            state=lambda: nats.counts("holodeck.journal.*.*.session.*"),
        )
    server = request.getfixturevalue("shared_postgres")
    schema = (url := server.new_schema()).rpartition("=")[2]
    tables = {"nodes": "nodes WHERE now() < expires_at", "leases": "leases"}
    open_rows = f"""SELECT count(*) FROM {schema}.rows WHERE "table" = '{OPEN_WORK}'"""
    return SimpleNamespace(
        url=url,
        count=lambda what: int(server.sql(f"SELECT count(*) FROM {schema}.{tables[what]}")),
        open_rows=lambda: int(server.sql(open_rows)),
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
