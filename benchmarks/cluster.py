"""A turn's CPU on two nodes and NATS, beside one machine's: `python -m benchmarks.cluster`.

Each measured turn is a conversation's second, so that its session has a host. It is sent to that
node, or to the other. The CPU of both nodes and of `nats-server` counts.
"""

import asyncio
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil

from benchmarks import load, servers
from tests.support.nats import Nats

ROUNDS = 3


async def second_turns(http, host, asked, processes):
    threads = [uuid.uuid4().hex for _ in range(load.TURNS)]
    await load.side_by_side(lambda n: load.turn(http, host, count=1, thread=threads[n]), load.TURNS)
    return await load.cpu_per_turn(lambda n: load.turn(http, asked, thread=threads[n]), *processes)


async def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model, nats = stack.enter_context(servers.model()), stack.enter_context(Nats(folder))
        alone = stack.enter_context(servers.holodeck(model))
        one, two = (stack.enter_context(servers.holodeck(model, "--store", nats.url)) for _ in "12")
        cluster = [one.process, two.process, psutil.Process(nats.servers[0].process.pid)]
        routes = [(alone, alone, [alone.process]), (one, one, cluster), (one, two, cluster)]
        async with load.client() as http:
            rounds = [[await second_turns(http, *route) for route in routes] for _ in range(ROUNDS)]
    single, hosted, relayed = map(median, zip(*rounds, strict=True))
    print(f"One machine: {single:.1f} ms a turn")
    print(f"Sent to another node than its host: {relayed:.1f} ms, {relayed / single:.2f} times")
    load.verdict(
        "Sent to its host, within twice one machine's CPU",
        f"{hosted:.1f} ms, {hosted / single:.2f} times",
        hosted <= 2 * single,
    )


if __name__ == "__main__":
    asyncio.run(main())
