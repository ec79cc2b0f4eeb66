"""How soon a restarted server resumes its turns: `python -m benchmarks.recovery`."""

import asyncio
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks import load, scale, servers

SIZES = (10_000, 100_000)
OPEN_TURNS = 20
ROUNDS = 7


async def restart(http, model, store):
    """Seconds from the command to ready, and from then until every cut turn has begun again."""
    with servers.holodeck(model, "--store", store) as server:
        turns = [
            asyncio.create_task(load.turn(http, server, count=10, rate=5))
            for _ in range(OPEN_TURNS)
        ]
        await until(lambda: rows(store) == OPEN_TURNS)
        server.process.kill()
        await asyncio.gather(*turns, return_exceptions=True)
    with servers.holodeck(model, "--store", store) as server:
        ready = time.perf_counter()
        await until(lambda: second_attempts(store) == OPEN_TURNS)
        resumed = time.perf_counter() - ready
        await until(lambda: not rows(store))
    return server.start_seconds, resumed


def rows(store):
    return count(store, "SELECT count(*) FROM rows")


def second_attempts(store):
    return count(
        store,
        """SELECT count(*) FROM batches WHERE journal IN (SELECT journal FROM rows)
        AND CAST(body AS TEXT) LIKE '%"attempt":2%'""",
    )


def count(store, query):
    with closing(sqlite3.connect(store)) as db:
        return db.execute(query).fetchone()[0]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


async def main():
    with servers.model() as model, tempfile.TemporaryDirectory() as folder:
        stores = {size: Path(folder, f"{size}.db") for size in SIZES}
        seconds = {size: [] for size in SIZES}
        async with load.client() as http:
            with servers.holodeck(model) as server:
                for _ in range(3):
                    await load.turn(http, server, count=20, rate=0, thread="original")
                for size, store in stores.items():
                    scale.multiply(scale.database(server), store, size)
            for size in SIZES * ROUNDS:
                seconds[size].append(await restart(http, model, stores[size]))
    few, many = (median(map(sum, seconds[size])) for size in SIZES)
    load.verdict(
        f"Start and recovery of {OPEN_TURNS} turns among 100,000 conversations, against 10,000",
        f"{many:.2f} s against {few:.2f} s, {many / few:.2f} times",
        many <= 1.1 * few,
    )
    slowest = max(resumed for size in SIZES for _, resumed in seconds[size])
    load.verdict("Every turn resumed within 5 s of ready", f"{slowest:.2f} s at most", slowest < 5)


if __name__ == "__main__":
    asyncio.run(main())
