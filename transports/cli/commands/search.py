"""`holodeck search`: shows what the agent's retrieval tools would find."""

import asyncio
from collections.abc import Iterator
from typing import Annotated

import msgspec
from cyclopts import Parameter
from rich.text import Text

from holodeck import NotFoundError, knowledge
from transports.cli.commands import flags
from transports.cli.commands.store_commands import print_json
from transports.cli.loading import load
from transports.cli.terminal import passages
from transports.cli.terminal.console import write
from transports.cli.terminal.progress import progress_display
from transports.cli.terminal.reporting import reporting
from transports.cli.terminal.wording import count, exact


def search(
    query: Annotated[str, Parameter(help="What to look for, in quotes.")],
    agent: flags.AgentPath = flags.DEFAULT_AGENT,
    *,
    tool: flags.RetrievalTool = None,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
    debug: flags.Debug = False,
) -> None:
    with reporting(debug=debug, quiet=quiet):
        loaded = load(agent)
        with progress_display(quiet=quiet) as on_progress:
            found = asyncio.run(knowledge.search(loaded, query, tool=tool, on_progress=on_progress))
        if not found:
            raise NotFoundError(
                f"{loaded.name} has no tool of the type vectorstore or hierarchical_document."
            )
        if json:
            print_json({name: [_as_json(hit) for hit in hits] for name, hits in found.items()})
        else:
            write(_lines(found))


def _as_json(hit: knowledge.Hit) -> dict[str, object]:
    return msgspec.structs.asdict(hit.source) | {"score": hit.score}


def _lines(found: dict[str, list[knowledge.Hit]]) -> Iterator[Text]:
    for number, (name, hits) in enumerate(found.items()):
        yield from [Text()] * bool(number)
        yield Text.assemble((exact(name), "bold"), f": {count(len(hits), 'result')}")
        for rank, hit in enumerate(hits, 1):
            yield from passages.whole(rank, hit.source, f" (score {hit.score:.2f})")
