"""HoloDeck beside Agno, Pydantic AI and a bare relay: `python -m benchmarks.cost [--plot PNG]`.

All four are up together and take the load in turns, three times over. Figures are medians.
"""

import argparse
import asyncio
from contextlib import ExitStack
from statistics import median

from benchmarks import load, servers

ROUNDS = 3


async def measure(running):
    cpu, first = {name: [] for name in running}, {name: [] for name in running}
    async with load.client() as http:
        for server in running.values():
            await load.side_by_side(lambda _, s=server: load.turn(http, s, count=10), 40)
        for _ in range(ROUNDS):
            for name, server in running.items():
                cpu[name].append(
                    await load.cpu_per_turn(lambda _, s=server: load.turn(http, s), server.process)
                )
                first[name] += [await load.turn(http, server, count=5) for _ in range(20)]
    return (
        {name: median(figures) for name, figures in cpu.items()},
        {name: median(figures) * 1000 for name, figures in first.items()},
    )


def plot(path, cpu, first):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.4), layout="constrained")
    names = sorted(cpu, key=cpu.get, reverse=True)
    colours = ["#2563eb" if name == "HoloDeck" else "#b8bec9" for name in names]
    titles = ["Server CPU for a streamed turn (ms)", "Time to first text (ms)"]
    for axes, title, figures in zip(figure.subplots(1, 2), titles, [cpu, first], strict=True):
        bars = axes.barh(names, [figures[name] for name in names], color=colours)
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set(title=title, xticks=[], xmargin=0.15)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot")
    options = parser.parse_args()
    with ExitStack() as stack:
        model = stack.enter_context(servers.model())
        running = {name: stack.enter_context(servers.peer(name, model)) for name in servers.PEERS}
        running["HoloDeck"] = stack.enter_context(servers.holodeck(model))
        cpu, first = asyncio.run(measure(running))
        print(f"{'':12} {'CPU a turn':>12} {'First text':>12} {'Memory':>9} {'Start':>7}")
        for name, server in running.items():
            print(
                f"{name:12} {cpu[name]:9.1f} ms {first[name]:9.1f} ms "
                f"{server.megabytes():6.0f} MB {server.start_seconds:5.1f} s"
            )
    share = cpu["HoloDeck"] / min(cpu["Agno"], cpu["Pydantic AI"])
    load.verdict("CPU, at most 1/3 of the cheaper peer's", f"{share:.2f}", share <= 1 / 3)
    share = first["HoloDeck"] / min(first["Agno"], first["Pydantic AI"])
    load.verdict("First text, no later than the faster peer's", f"{share:.2f}", share <= 1)
    if options.plot:
        plot(options.plot, cpu, first)


if __name__ == "__main__":
    main()
