"""What the commands that work on the store share: their flags, opening it, and printing JSON."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

from cyclopts import Parameter

from holodeck import NotFoundError, Reply, Runtime
from holodeck.hosting import is_shared, named_store, redact, store_file
from transports.cli.commands import flags
from transports.cli.loading import load
from transports.cli.terminal.reporting import reporting
from transports.cli.terminal.wording import LAST_MOMENT

T = TypeVar("T")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    agent: flags.AgentPath = flags.DEFAULT_AGENT
    store: flags.Store = None
    json: flags.Json = False
    debug: flags.Debug = False


DEFAULTS = Options()


def runtime_for(options: Options, on_reply: Callable[[Reply], object] | None = None) -> Runtime:
    """A runtime that resumes no turn, and does not create a store whose path was mistyped."""
    store = named_store(options.store, agent := load(options.agent))
    if store and store != "memory" and not is_shared(store) and not store_file(store).exists():
        raise NotFoundError(redact(agent, f"There is no store at {store}."))
    return Runtime(agent, store=options.store, recover=False, on_execution_complete=on_reply)


def run(work: Callable[[Runtime], Awaitable[None]], options: Options) -> None:
    with reporting(debug=options.debug):
        asyncio.run(opened(runtime_for(options), work))


async def opened(runtime: Runtime, work: Callable[[Runtime], Awaitable[T]]) -> T:
    async with runtime:
        return await work(runtime)


def iso_time(moment: float) -> str:
    return datetime.fromtimestamp(min(moment, LAST_MOMENT), UTC).isoformat(timespec="seconds")


def print_json(value: object) -> None:
    # ASCII alone, so that no control character reaches a terminal.
    print(json.dumps(value, indent=2), flush=True)
