"""`holodeck sessions export` and `import`: a backup, and the way from one store to another."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from cyclopts import Parameter
from rich.text import Text

from holodeck import (
    Exported,
    Imported,
    InvalidFileError,
    InvalidRequestError,
    Runtime,
)
from transports.cli.commands.store_commands import (
    DEFAULTS,
    Options,
    opened,
    print_json,
    runtime_for,
)
from transports.cli.loading import load
from transports.cli.terminal.console import write
from transports.cli.terminal.reporting import reporting, show_error
from transports.cli.terminal.wording import count

T = TypeVar("T", Exported, Imported)
_NOUNS = {"upload": "upload", "memory": "fact"}


def export(
    file: Annotated[Path, Parameter(help="A new file, such as `backup.jsonl.gz`.")],
    /,
    *,
    options: Options = DEFAULTS,
) -> None:
    """Write every owner's conversations, uploads and memory to a file."""
    with reporting(debug=options.debug):
        exported = _run(runtime_for(options), lambda runtime: runtime.export_sessions(file))
        _report(exported, [f"Exported {_amounts(exported)}."], options)


def import_(
    file: Annotated[Path, Parameter(help="A file that `export` wrote.")],
    /,
    *,
    restore_deleted: Annotated[
        bool, Parameter(help="Also bring back what has been deleted from this store.")
    ] = False,
    options: Options = DEFAULTS,
) -> int:
    """Add an export's conversations, uploads and memory to a store, overwriting nothing."""
    with reporting(debug=options.debug):
        runtime = Runtime(load(options.agent), store=options.store, recover=False)
        imported = _run(runtime, lambda r: r.import_sessions(file, restore_deleted=restore_deleted))
        lines = [f"Imported {_amounts(imported)}."]
        if imported.present:
            lines.append(f"The store already had {imported.present:,}.")
        if imported.deleted:
            lines.append(
                f"Left out {len(imported.deleted):,} that this store has deleted. "
                "--restore-deleted brings them back."
            )
        _report(imported, lines, options)
        for kept in imported.different:
            show_error(
                f"The store has a different {_NOUNS.get(kept.kind, 'conversation')}"
                f" {kept.id!r} of the owner {kept.owner!r}, and keeps it. To take the file's, "
                "delete it and import with --restore-deleted."
            )
        return 1 if imported.different else 0


def _run(runtime: Runtime, work: Callable[[Runtime], Awaitable[T]]) -> T:
    try:
        return asyncio.run(opened(runtime, work))
    except InvalidFileError as error:
        raise InvalidRequestError(str(error)) from None  # The exit code for what the user named.


def _amounts(moved: Exported | Imported) -> str:
    talks, files = count(moved.conversations, "conversation"), count(moved.uploads, "upload")
    if moved.facts:
        return f"{talks}, {files} and {count(moved.facts, 'fact')}"
    return f"{talks} and {files}"


def _report(moved: Exported | Imported, lines: list[str], options: Options) -> None:
    if options.json:
        print_json(msgspec.to_builtins(moved))
    else:
        write(map(Text, lines))
