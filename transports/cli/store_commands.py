"""What the commands that work on the store share: their flags, opening it, and printing JSON."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from holodeck import NotFoundError, Reply, Runtime
from holodeck.hosting import named_store, redact
from transports.cli import flags
from transports.cli.loading import load
from transports.cli.reporting import reporting
from transports.cli.wording import LAST_MOMENT


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    agent: flags.AgentPath = flags.DEFAULT_AGENT
    store: flags.Store = None
    json: Annotated[bool, Parameter(help="Print JSON.")] = False
    debug: flags.Debug = False


DEFAULTS = Options()


def runtime_for(options: Options, on_reply: Callable[[Reply], object] | None = None) -> Runtime:
    """A runtime that resumes no turn, and does not create a store whose path was mistyped."""
    store = str(named_store(options.store, agent := load(options.agent)) or "memory")
    if store != "memory" and "://" not in store and not Path(store).expanduser().exists():
        raise NotFoundError(redact(agent, f"There is no store at {store}."))
    return Runtime(agent, store=options.store, recover=False, on_execution_complete=on_reply)


def run(work: Callable[[Runtime], Awaitable[None]], options: Options) -> None:
    async def opened(runtime: Runtime) -> None:
        async with runtime:
            await work(runtime)

    with reporting(debug=options.debug):
        asyncio.run(opened(runtime_for(options)))


def iso_time(moment: float) -> str:
    return datetime.fromtimestamp(min(moment, LAST_MOMENT), UTC).isoformat(timespec="seconds")


def print_json(value: object) -> None:
    # ASCII alone, so that no control character reaches a terminal.
    print(json.dumps(value, indent=2), flush=True)
