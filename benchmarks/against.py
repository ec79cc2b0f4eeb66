"""A turn's CPU here, over that of another install: `python -m benchmarks.against ITS_HOLODECK`.

Both servers are up together and take each kind of work in turns. Figures are medians.
"""

import argparse
import asyncio
from pathlib import Path

from benchmarks import load, servers

MOST = 1.05
WORK = {"Streamed": [], "One call": ["add"], "Ten calls": ["add"] * 10}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("holodeck", type=Path, help="the other install's command")
    other = parser.parse_args().holodeck.resolve()
    with (
        servers.model() as model,
        servers.holodeck_with_tools(model, "chat_completions") as ours,
        servers.holodeck_with_tools(model, "chat_completions", other) as theirs,
    ):
        for kind, calls in WORK.items():
            measure = f"{kind}: at most {MOST} of the other's CPU"
            asyncio.run(load.compare_cpu(measure, ours, theirs, MOST, calls))


if __name__ == "__main__":
    main()
