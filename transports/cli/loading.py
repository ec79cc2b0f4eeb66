"""The one step through which every command loads its agent."""

import os
from pathlib import Path

from msgspec.structs import replace

from holodeck import Agent, load_agent
from transports.cli.reporting import hide_secrets_of


def load(path: Path, *, observability: bool = False) -> Agent:
    """The agent, with its variables exported so that its tools see those of `.env`."""
    agent = load_agent(path)
    hide_secrets_of(agent)
    os.environ.update(agent.environment)
    if observability:
        agent = replace(agent, observability=replace(agent.observability, enabled=True))
    return agent
