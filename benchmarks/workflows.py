"""What a workflow costs, beside DBOS: `python -m benchmarks.workflows [WAITING_RUNS]`.

Both engines are called as libraries, with their default settings, and take the load in turns. On
PostgreSQL, the CPU includes the database's. Figures are medians.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import psutil
import yaml

from benchmarks import load, servers
from holodeck import Runtime
from tests.support.postgres import Postgres
from tests.support.programs import ROOT

AT_ONCE, RUNS, ROUNDS = 20, 200, 3
IDLE_SECONDS = 90
DBOS = [ROOT / ".venv/peers/dbos/bin/python", ROOT / "benchmarks/peers/dbos_flow.py"]


def agent(folder, function, **sections):
    workflow = {"file": str(ROOT / "benchmarks/flows.py"), "function": function}
    path = folder / f"{function}.yaml"
    path.write_text(yaml.safe_dump({"name": function, "workflow": workflow, **sections}))
    return path


async def answer(runtime, message):
    return await (await runtime.session().submit(str(message), background=True)).result()


async def many(work, total):
    numbers = iter(range(total))

    async def worker():
        for _ in numbers:
            await work()

    await asyncio.gather(*(worker() for _ in range(AT_ONCE)))


@contextmanager
def dbos(url, folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    with psutil.Popen([*DBOS, url, str(AT_ONCE)], cwd=folder, env=env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


async def ten_steps(name, folder, our_store, their_url, database=None):
    async def ours(total):
        async def one():
            assert (await answer(runtime, 10)).parsed == 10

        await many(one, total)

    async def theirs(total):
        print(total, file=peer.stdin, flush=True)
        assert await asyncio.to_thread(peer.stdout.readline) == "done\n"

    async def measure(work, process):
        """Milliseconds of CPU for a run, and runs a second."""

        def cpu():
            stored = servers.family_cpu_seconds(database.process) if database else 0
            return servers.cpu_seconds(process) + stored

        before, began = cpu(), time.perf_counter()
        await work(RUNS)
        return (cpu() - before) / RUNS * 1000, RUNS / (time.perf_counter() - began)

    with dbos(their_url, folder) as peer:
        async with Runtime(agent(folder, "count"), store=our_store) as runtime:
            await ours(2 * AT_ONCE)
            await theirs(2 * AT_ONCE)
            rounds = [
                (*await measure(ours, psutil.Process()), *await measure(theirs, peer))
                for _ in range(ROUNDS)
            ]
    cpu, rate, their_cpu, their_rate = map(median, zip(*rounds, strict=True))
    load.verdict(
        f"{name}: CPU for a run of ten steps, {AT_ONCE} at once, at most 1/5 of DBOS's",
        f"{cpu / their_cpu:.2f} ({cpu:.1f} ms against {their_cpu:.1f})",
        cpu <= their_cpu / 5,
    )
    load.verdict(
        f"{name}: runs a second, at least 5 times DBOS's",
        f"{rate / their_rate:.1f} times ({rate:.0f} against {their_rate:.1f})",
        rate >= 5 * their_rate,
    )


async def long_run(name, folder, store):
    async with Runtime(agent(folder, "timed"), store=store) as runtime:
        rounds = [(await answer(runtime, 5000)).parsed for _ in range(ROUNDS)]
    early, late = map(median, zip(*rounds, strict=True))
    load.verdict(
        f"{name}: step 5,000 of a run within 1.5 times step 50",
        f"{late / early:.2f} times ({late * 1000:.2f} ms against {early * 1000:.2f})",
        late <= 1.5 * early,
    )


async def delegations(name, folder, store):
    async def cpu_for_each(children):
        before, session = time.process_time(), runtime.session()
        await (await session.submit(str(children), background=True)).result()
        waits = [each for each in (await session.run()).waiting_for if each.kind == "approval"]
        assert len(waits) == children
        for wait in waits:
            reply = await (await session.approve(wait.call_id)).result()
        assert reply.parsed == sum(range(children))
        return (time.process_time() - before) / children * 1000

    child = {"name": "child", "type": "agent", "file": agent(folder, "child").name}
    async with Runtime(agent(folder, "fan_out", tools=[child]), store=store) as runtime:
        few = median([await cpu_for_each(50) for _ in range(ROUNDS)])
        most = await cpu_for_each(500)
    load.verdict(
        f"{name}: CPU for each of 500 delegations that end one by one, within 2 times that of 50",
        f"{most / few:.2f} times ({most:.1f} ms against {few:.1f})",
        most <= 2 * few,
    )


async def waiting_runs(name, folder, full, empty, total):
    """Two servers are up together, one on each store."""

    async def wait():
        assert (await answer(runtime, "Order")).status == "suspended"

    path = agent(folder, "waits")
    async with Runtime(path, store=full) as runtime:
        await many(wait, total)
        await runtime.search_sessions("Order")  # Or the server would begin by indexing them.
    with ExitStack() as stack:
        both = [stack.enter_context(servers.serving(path, store)) for store in (full, empty)]
        await asyncio.sleep(20)
        before = [servers.cpu_seconds(each.process) for each in both]
        await asyncio.sleep(IDLE_SECONDS)
        cpu = [
            (servers.cpu_seconds(each.process) - began) / IDLE_SECONDS * 1000
            for each, began in zip(both, before, strict=True)
        ]
        memory = [each.megabytes() for each in both]
    for measure, unit, (some, none) in [("memory", "MB", memory), ("idle CPU", "ms/s", cpu)]:
        load.verdict(
            f"{name}: {measure} with {total:,} waiting runs, within 1.2 times that with none",
            f"{some / none:.2f} times ({some:.1f} {unit} against {none:.1f})",
            some <= 1.2 * none,
        )


async def main(waiting=100_000):
    with tempfile.TemporaryDirectory() as scratch, Postgres() as database:
        folder = Path(scratch)
        files = (folder / f"{number}.db" for number in range(9))
        await ten_steps("SQLite", folder, next(files), f"sqlite:///{next(files)}")
        await ten_steps(
            "PostgreSQL", folder, database.new_database(), database.new_database(), database
        )
        for name, new in [("SQLite", files.__next__), ("PostgreSQL", database.new_database)]:
            await long_run(name, folder, new())
            await delegations(name, folder, new())
            await waiting_runs(name, folder, new(), new(), waiting)


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
