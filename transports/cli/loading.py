"""The one step through which every command loads its agent."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from holodeck import Agent, load_agent
from transports.cli.reporting import hide_secrets_of, show_warning


def load(path: Path, *, observability: bool = False) -> Agent:
    """The agent, with its variables exported so that its tools see those of `.env`."""
    return load_all([path], observability=observability)[0]


def load_all(paths: Sequence[Path], *, observability: bool = False) -> list[Agent]:
    """Nothing is exported until all are read, or one's `.env` would outrank the next one's."""
    agents = [load_agent(path) for path in paths]
    hide_secrets_of(*agents)
    exported: dict[str, str] = {}
    for agent in agents:
        own = agent.environment.items()
        if lost := [name for name, value in own if exported.setdefault(name, value) != value]:
            show_warning(
                f"The Python tools of {agent.name} see an earlier agent's {', '.join(lost)}, "
                "since one process has one environment."
            )
    os.environ.update(exported)
    if observability:
        return [replace(a, observability=replace(a.observability, enabled=True)) for a in agents]
    return agents
