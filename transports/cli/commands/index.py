"""`holodeck index`: brings the retrieval tools' indexes up to date."""

import asyncio
from collections.abc import AsyncIterator

import msgspec
from rich.text import Text

from holodeck.knowledge import IndexReport, update_indexes
from transports.cli.commands import flags
from transports.cli.commands.store_commands import print_json
from transports.cli.loading import load
from transports.cli.terminal.console import write
from transports.cli.terminal.progress import progress_display
from transports.cli.terminal.reporting import reporting
from transports.cli.terminal.wording import count, exact


def index(
    agent: flags.AgentPath = flags.DEFAULT_AGENT,
    *,
    tool: flags.RetrievalTool = None,
    force_ingest: flags.ForceIngest = False,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
    debug: flags.Debug = False,
) -> None:
    async def run(updates: AsyncIterator[tuple[str, IndexReport]]) -> dict[str, IndexReport]:
        reports = {}
        async for name, report in updates:
            reports[name] = report
            if not json:
                write([_summary(name, report), *([] if quiet else map(_notice, report.notices))])
        return reports

    with reporting(debug=debug, quiet=quiet), progress_display(quiet=quiet) as on_progress:
        loaded = load(agent, publishes=True)
        updates = update_indexes(
            loaded, tool=tool, force_ingest=force_ingest, on_progress=on_progress
        )
        reports = asyncio.run(run(updates))
        if json:
            print_json(msgspec.to_builtins(reports))
        elif not reports:
            write([Text(f"{exact(loaded.name)} has no retrieval tool, so there is no index.")])


def _summary(name: str, report: IndexReport) -> Text:
    work = [
        ("read", report.files_read, "file"),
        ("removed", report.files_removed, "file"),
        ("embedded", report.chunks_embedded, "chunk"),
    ]
    done = ", ".join(f"{verb} {count(number, noun)}" for verb, number, noun in work if number)
    holds = f"{count(report.chunks, 'chunk')} of {count(report.files, 'file')}"
    return Text.assemble(
        (exact(name), "bold"), f": {holds}. {done.capitalize() or 'Nothing has changed'}."
    )


def _notice(notice: str) -> Text:
    return Text(f"  {exact(notice)}", "yellow")
