"""What a second worker gains, on PostgreSQL: `python -m benchmarks.workers [TURNS]`.

Forty clients hold conversations of four turns, whose replies of 100 chunks come without a pause.
The clients, the model and the database take their share of the same cores.
"""

import asyncio
import os
import sys
import time
import uuid
from contextlib import ExitStack
from statistics import median

from benchmarks import load, servers
from tests.support.postgres import Postgres
from tests.support.waiting import block_until

ROUNDS = 3


async def one_round(server, turns):
    """Turns a second, milliseconds of the workers' CPU a turn, and the busiest one's share."""

    async def conversation(_):
        thread, messages = uuid.uuid4().hex, []
        for _ in range(4):
            await load.turn(http, server, rate=0, thread=thread, messages=messages)

    workers = server.process.children() or [server.process]
    before, began = [servers.cpu_seconds(each) for each in workers], time.perf_counter()
    async with load.client() as http:
        await load.side_by_side(conversation, turns // 4, at_once=40)
    seconds = time.perf_counter() - began
    used = [servers.cpu_seconds(each) - was for each, was in zip(workers, before, strict=True)]
    return turns / seconds, sum(used) / turns * 1000, max(used) / sum(used)


def main(turns=2000):
    with ExitStack() as stack:
        model, postgres = stack.enter_context(servers.model()), stack.enter_context(Postgres())
        figures, running = {1: [], 2: []}, {}
        for count in figures:
            flags = "--workers", count, "--store", postgres.new_schema()
            running[count] = server = stack.enter_context(servers.holodeck(model, *flags))
            block_until(lambda log=server.folder / "output": "Ctrl-C" in log.read_text())
        for count in [*figures] * ROUNDS:
            figures[count].append(asyncio.run(one_round(running[count], turns)))
    rates = []
    for count, rounds in figures.items():
        rate, cpu, share = map(median, zip(*rounds, strict=True))
        rates.append(rate)
        print(
            f"--workers {count}: {rate:.0f} turns a second, {cpu:.1f} ms each, {share:.0%} in one"
        )
    print(f"A second worker gives {rates[1] / rates[0]:.2f} times, on {os.cpu_count()} cores")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
