"""A turn's CPU on two nodes of each shared store, beside one machine's on SQLite.

    python -m benchmarks.cluster [ROUNDS]

Each measured turn is a conversation's second, so that its session has a host. It is sent to that
node, or to the other. The CPU of both nodes and of the store's server counts.
"""

import asyncio
import sys
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks import load, servers
from tests.support.nats import Nats
from tests.support.postgres import Postgres


async def second_turns(http, host, asked, nodes, store=None):
    """Milliseconds for each, of the nodes and of the store's server."""
    threads = [uuid.uuid4().hex for _ in range(load.TURNS)]
    await load.side_by_side(lambda n: load.turn(http, host, count=1, thread=threads[n]), load.TURNS)
    before = servers.family_cpu_seconds(store) if store else 0
    own = await load.cpu_per_turn(
        lambda n: load.turn(http, asked, thread=threads[n]), *(node.process for node in nodes)
    )
    return own, (servers.family_cpu_seconds(store) - before) / load.TURNS * 1000 if store else 0


async def measure(rounds):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = stack.enter_context(servers.model())
        alone = stack.enter_context(servers.holodeck(model))
        nats, postgres = stack.enter_context(Nats(folder)), stack.enter_context(Postgres())
        routes = {("SQLite", "host"): (alone, alone, [alone])}
        for name, url, server in [
            ("PostgreSQL", postgres.url, postgres.process),
            ("NATS", nats.url, nats.servers[0].process),
        ]:
            nodes = [stack.enter_context(servers.holodeck(model, "--store", url)) for _ in "12"]
            routes[name, "host"] = (nodes[0], nodes[0], nodes, server)
            routes[name, "other"] = (*nodes, nodes, server)
        figures = {route: [] for route in routes}
        async with load.client() as http:
            for route in [*routes] * rounds:
                figures[route].append(await second_turns(http, *routes[route]))
    return {route: [*map(median, zip(*each, strict=True))] for route, each in figures.items()}


def main(rounds=3):
    figures = asyncio.run(measure(rounds))
    single = figures["SQLite", "host"][0]
    print(f"One machine on SQLite: {single:.1f} ms a turn")

    def verdict(measure, route, most, *, with_store=True):
        nodes, store = figures[route]
        times = (nodes + store * with_store) / single
        figure = f"{times:.2f} times ({nodes:.1f} ms in the nodes, {store:.1f} ms in the store)"
        load.verdict(f"{route[0]}, {measure}, within {most} times that", figure, times <= most)

    verdict("the nodes alone", ("PostgreSQL", "host"), 1.3, with_store=False)
    for store in ("PostgreSQL", "NATS"):
        verdict("sent to its host", (store, "host"), 2)
        verdict("sent to another node", (store, "other"), 1.5)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
