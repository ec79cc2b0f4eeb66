"""The workflows that `benchmarks.workflows` measures."""

import asyncio
import time
from itertools import pairwise
from statistics import median

import holodeck


async def increment(number: int) -> int:
    return number + 1


async def count(flow: holodeck.Workflow, steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await flow.step(increment, number)
    return number


async def timed(flow: holodeck.Workflow, steps: int) -> list[float]:
    """The median seconds from one step to the next, for the 50 around step 50 and the last 50."""
    moments = [await flow.step(now, number) for number in range(steps + 25)]
    gaps = [later - moment for moment, later in pairwise(moments)]
    return [median(gaps[25:75]), median(gaps[-50:])]


async def now(number: int) -> float:
    return time.perf_counter()


async def fan_out(flow: holodeck.Workflow, children: int) -> int:
    calls = (flow.call("child", {"message": str(number)}) for number in range(children))
    return sum(map(int, await asyncio.gather(*calls)))


async def child(flow: holodeck.Workflow, number: str) -> int:
    return int(number) if await flow.approval("go", {"number": number}) else 0


async def waits(flow: holodeck.Workflow, message: str) -> None:
    await flow.wait_for("confirmed", timeout=3 * 86400)
