"""Runs real servers under random faults, and checks what their clients were told.

    python -m benchmarks.faults [--seed N] [--turns N] [--claude-turns N] [--recovery]
                                [--workflows N] [--cluster [nats|postgres]]

The seed fixes what the users, the model and the kills try to do. Where each fault lands also
depends on timing. A run that fails keeps its stores and logs.
"""

import argparse
import asyncio
import logging
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.faults import workflows
from benchmarks.faults.report import report
from benchmarks.faults.run import run
from tests.support.postgres import WITH_PGVECTOR

_FLEETS = {
    None: "one server on SQLite",
    "nats": "three nodes on three NATS servers",
    "postgres": "three nodes on PostgreSQL",
}


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.faults", description=__doc__.split("\n")[0]
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--turns", type=int, default=5000, help="at least so many in all")
    parser.add_argument("--claude-turns", type=int, help="of those; by default a fifth")
    parser.add_argument("--workflows", type=int, default=200, help="runs, after the turns")
    parser.add_argument(
        "--cluster", nargs="?", const="nats", choices=["nats", "postgres"], help="three nodes"
    )
    parser.add_argument("--recovery", action="store_true", help="execution.recovery: resume")
    options = parser.parse_args()
    if options.claude_turns is None:
        options.claude_turns = options.turns // 5
    if not 0 <= options.claude_turns <= options.turns or options.workflows < 0:
        parser.error("No count can be below 0, nor --claude-turns above --turns.")
    if not (options.turns or options.workflows):
        parser.error("--turns or --workflows must be at least 1.")
    server = {"nats": "nats-server", "postgres": "postgres"}.get(options.cluster)
    if server and not shutil.which(server, path=f"{os.environ['PATH']}:/usr/sbin:{WITH_PGVECTOR}"):
        parser.error(f"--cluster needs {server}, which is not installed.")
    folder, began = Path(tempfile.mkdtemp(prefix="faults-")), time.monotonic()
    # No key, proxy or setting of the user's may reach a server.
    for name in os.environ.keys() - {"PATH", "PYTHONPATH", "LANG"}:
        del os.environ[name]
    logging.getLogger("aiohttp.server").addFilter(_is_news)
    text, passed = report(asyncio.run(_run_backends(folder, options)))
    where = _FLEETS[options.cluster] + (", with recovery" if options.recovery else "")
    print(f"Seed {options.seed}, {where}, {time.monotonic() - began:.0f} s\n{text}")
    if not passed:
        sys.exit(f"The stores and logs are in {folder}")
    shutil.rmtree(folder)


def _is_news(record):
    """The model often writes to a server that has just been killed."""
    return not (record.exc_info and isinstance(record.exc_info[1], ConnectionError))


async def _run_backends(folder, options):
    shares = {
        "Semantic Kernel": ("openai", options.turns - options.claude_turns),
        "Claude": ("anthropic", options.claude_turns),
    }
    async with asyncio.TaskGroup() as tasks:
        runs = {
            name: tasks.create_task(
                run(
                    folder / provider,
                    provider,
                    turns,
                    options.seed,
                    cluster=options.cluster,
                    recovery=options.recovery,
                )
            )
            for name, (provider, turns) in shares.items()
            if turns
        }
    found = {name: task.result() for name, task in runs.items()}
    if options.workflows:
        found["Workflows"] = await workflows.run(
            folder / "workflows", options.workflows, options.seed, cluster=options.cluster
        )
    return found


if __name__ == "__main__":
    main()
