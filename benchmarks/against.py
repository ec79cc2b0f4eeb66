"""A turn's CPU here, over that of another install: `python -m benchmarks.against ITS_HOLODECK`.

Both servers are up together and take each kind of work in turns. Figures are medians.
"""

import argparse
import asyncio
from pathlib import Path
from statistics import median

from benchmarks import load, servers

ROUNDS = 7
MOST = 1.05
WORK = {"Streamed": [], "One call": ["add"], "Ten calls": ["add"] * 10}


async def measure(ours, theirs):
    async with load.client() as http:
        for kind, calls in WORK.items():

            def turns(server, calls=calls, **options):
                return lambda _: load.turn(http, server, calls=calls, **options)

            for server in (ours, theirs):
                await load.side_by_side(turns(server, count=10), 20)
            pairs = [
                [await load.cpu_per_turn(turns(each), each.process) for each in (ours, theirs)]
                for _ in range(ROUNDS)
            ]
            ratio = median(here / there for here, there in pairs)
            here, there = map(median, zip(*pairs, strict=True))
            figures = f"{ratio:.2f} ({here:.1f} ms against {there:.1f})"
            load.verdict(f"{kind}: at most {MOST} of the other's CPU", figures, ratio <= MOST)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("holodeck", type=Path, help="the other install's command")
    other = parser.parse_args().holodeck.resolve()
    with (
        servers.model() as model,
        servers.holodeck_with_tools(model, "chat_completions") as ours,
        servers.holodeck_with_tools(model, "chat_completions", other) as theirs,
    ):
        asyncio.run(measure(ours, theirs))


if __name__ == "__main__":
    main()
