"""`holodeck sessions`: lists, shows and deletes stored conversations. No backend is started."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import App, Parameter
from rich.text import Text

from holodeck import (
    InvalidRequestError,
    NotFoundError,
    Runtime,
    Session,
    SessionInfo,
    Transcript,
    TurnRecord,
)
from transports.cli import flags, wording
from transports.cli.console import out, write
from transports.cli.loading import load
from transports.cli.reporting import reporting
from transports.cli.safe_text import safe

_DAY = 24 * 60 * 60

sessions = App(name="sessions")
sessions.command("transports.cli.transfer:export", "export", help="Back up to a file.", sort_key=4)
sessions.command("transports.cli.transfer:import_", "import", help="Add from a file.", sort_key=5)
Id = Annotated[str, Parameter(help="The conversation's id, as `list` shows it.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    agent: flags.AgentPath = flags.DEFAULT_AGENT
    store: flags.Store = None
    json: Annotated[bool, Parameter(help="Print JSON.")] = False
    debug: flags.Debug = False


_DEFAULTS = Options()


@sessions.command(name="list", sort_key=0)
def list_(*, owner: flags.Owner = "default", options: Options = _DEFAULTS) -> None:
    """List conversations, the most recently used first."""

    async def work(runtime: Runtime) -> None:
        page = await runtime.sessions(owner=owner, limit=500)
        found = list(page.sessions)
        while page.next:
            page = await runtime.sessions(owner=owner, limit=500, after=page.next)
            found += page.sessions
        if options.json:
            _print_json([_listed(info) for info in found])
        else:
            write(_rows(found) if found else [Text("There are no conversations.")])

    _run(work, options)


@sessions.command(sort_key=1)
def show(
    id: Id,
    /,
    *,
    owner: flags.Owner = "default",
    verbose: Annotated[
        bool, Parameter(name=["--verbose", "-v"], help="Show reasoning too.")
    ] = False,
    options: Options = _DEFAULTS,
) -> None:
    """Print a conversation, with its tool calls."""

    async def work(runtime: Runtime) -> None:
        transcript = await _transcript(runtime.session(id, owner=owner))
        if options.json:
            turns = [_turn(turn) for turn in transcript.turns]
            pending = [
                {"id": call.call_id, "name": call.name, "arguments": call.arguments}
                for call in transcript.pending
            ]
            _print_json({"id": id, "title": transcript.title, "turns": turns, "pending": pending})
        else:
            lines = wording.whole(transcript.turns, verbose=verbose)
            write([Text(f"Conversation {safe(id)}", "bold"), *lines])

    _run(work, options)


@sessions.command(sort_key=2)
def delete(id: Id, /, *, owner: flags.Owner = "default", options: Options = _DEFAULTS) -> None:
    """Delete a conversation, with its files."""

    async def work(runtime: Runtime) -> None:
        session = runtime.session(id, owner=owner)
        await _transcript(session)
        await session.delete()
        _report_deleted(1, f"Deleted {id}.", options)

    _run(work, options)


@sessions.command(sort_key=3)
def prune(
    *,
    older_than: Annotated[float, Parameter(help="Days since a conversation was last used.")],
    owner: Annotated[str | None, Parameter(help="This owner's alone, not everyone's.")] = None,
    options: Options = _DEFAULTS,
) -> None:
    """Delete old conversations, with their files and request ids."""

    async def work(runtime: Runtime) -> None:
        if not older_than >= 0:
            raise InvalidRequestError(f"--older-than takes 0 days or more, not {older_than:g}.")
        deleted = await runtime.prune(older_than * _DAY, owner=owner)
        _report_deleted(deleted, f"Deleted {wording.count(deleted, 'conversation')}.", options)

    _run(work, options)


def _run(work: Callable[[Runtime], Awaitable[None]], options: Options) -> None:
    async def opened(runtime: Runtime) -> None:
        async with runtime:
            await work(runtime)

    with reporting(debug=options.debug):
        store = options.store
        is_path = store and store != "memory" and "://" not in store
        if store and is_path and not Path(store).expanduser().exists():
            raise NotFoundError(f"There is no store at {store}.")
        asyncio.run(opened(Runtime(load(options.agent), store=store, recover=False)))


async def _transcript(session: Session) -> Transcript:
    if transcript := await session.transcript(file_contents=False):
        return transcript
    raise NotFoundError(
        f"There is no conversation {session.id!r}. `holodeck sessions list` shows their ids."
    )


def _rows(found: list[SessionInfo]) -> list[Text]:
    """One line each. Only a title is ever cut, since an id must be there to copy."""
    width = max(len(info.id) for info in found)
    rows = [Text(f"{'ID':<{width}}  {'Last used':<16}  Title", "bold")]
    for info in found:
        used = f"  {datetime.fromtimestamp(info.updated_at):%Y-%m-%d %H:%M}  "
        title = Text(safe(info.title))
        if out.is_terminal:
            title.truncate(max(out.width - width - len(used), 20), overflow="ellipsis")
        rows.append(Text.assemble((safe(info.id).ljust(width), "cyan"), (used, "dim"), title))
    return rows


def _listed(info: SessionInfo) -> dict[str, str]:
    created, updated = (
        datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")
        for moment in (info.created_at, info.updated_at)
    )
    return {"id": info.id, "title": info.title, "created_at": created, "updated_at": updated}


def _turn(turn: TurnRecord) -> dict[str, Any]:
    messages = [
        {
            "role": message.role,
            "content": message.content,
            "reasoning": message.reasoning,
            "files": [file.name for file in message.files],
            "tool_calls": msgspec.to_builtins(message.tool_calls),
        }
        for message in filter(None, [turn.message, *turn.replies])
    ]
    error = turn.failure.message if turn.failure else None
    return {
        "id": turn.id,
        "status": turn.status,
        "finish_reason": turn.finish_reason,
        "error": error,
        "messages": messages,
    }


def _report_deleted(number: int, sentence: str, options: Options) -> None:
    if options.json:
        _print_json({"deleted": number})
    else:
        write([Text(safe(sentence))])


def _print_json(value: object) -> None:
    # ASCII alone, so that no control character reaches a terminal.
    print(json.dumps(value, indent=2), flush=True)
