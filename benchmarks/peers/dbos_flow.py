"""The run of ten steps on DBOS: `python dbos_flow.py URL AT_ONCE`.

For each number on standard input, it makes so many runs and then prints a line.
"""

import asyncio
import sys

from dbos import DBOS


@DBOS.step()
async def increment(number: int) -> int:
    return number + 1


@DBOS.workflow()
async def count(steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await increment(number)
    return number


async def worker(runs):
    for _ in runs:
        assert await count(10) == 10


async def main(url, at_once):
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING"})
    DBOS.launch()
    while line := await asyncio.to_thread(sys.stdin.readline):
        runs = iter(range(int(line)))
        await asyncio.gather(*(worker(runs) for _ in range(int(at_once))))
        print("done", flush=True)


asyncio.run(main(*sys.argv[1:]))
