"""`holodeck sessions`: finds, shows and deletes stored conversations. No backend is started."""

import sys
from collections.abc import Awaitable, Callable
from functools import partial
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
    SessionPage,
    Status,
    ToolCall,
    Transcript,
    TurnRecord,
)
from holodeck.evaluation import as_test_case
from transports.cli.commands import flags
from transports.cli.commands.requests import show_requests
from transports.cli.commands.store_commands import DEFAULTS, Options, iso_time, print_json, run
from transports.cli.terminal import wording
from transports.cli.terminal.console import err, out, write
from transports.cli.terminal.safe_text import safe
from transports.times import seconds_of

_DAY = 24 * 60 * 60

_MOST_OWNERS = 10

sessions = App(name="sessions")
sessions.command(
    "transports.cli.commands.transfer:export", "export", help="Back up to a file.", sort_key=4
)
sessions.command(
    "transports.cli.commands.transfer:import_", "import", help="Add from a file.", sort_key=5
)
sessions.command(
    "transports.cli.commands.usage:usage", "usage", help="Sum what was spent.", sort_key=6
)
Id = Annotated[str, Parameter(help="The conversation's id, as `list` shows it.")]


@sessions.command(name="list", sort_key=0)
def list_(
    *,
    owner: flags.Owner = "default",
    status: Annotated[Status | None, Parameter(help="Those whose latest run has it.")] = None,
    since: Annotated[
        str | None, Parameter(help="Those used from this date or time, in UTC.")
    ] = None,
    options: Options = DEFAULTS,
) -> None:
    """List conversations, the most recently used first."""

    async def work(runtime: Runtime) -> None:
        start = None if since is None else seconds_of(since)
        read = partial(runtime.sessions, owner=owner, status=status, since=start)
        if await _list(read, options) or options.json:
            return
        if status or since:
            write([Text("No conversation matches.")])
        else:
            write([Text(safe(_none_of(owner, await runtime.owners())))])

    run(work, options)


@sessions.command(sort_key=0.5)
def search(
    *words: Annotated[str, Parameter(help="What was said, in any order.", required=True)],
    owner: flags.Owner = "default",
    options: Options = DEFAULTS,
) -> None:
    """List the conversations that have all of these words."""

    async def work(runtime: Runtime) -> None:
        read = partial(runtime.search_sessions, " ".join(words), owner=owner)
        if not (await _list(read, options) or options.json):
            write([Text("No conversation has these words.")])

    run(work, options)


@sessions.command(sort_key=1)
def show(
    id: Id,
    /,
    *,
    owner: flags.Owner = "default",
    verbose: Annotated[
        bool, Parameter(name=["--verbose", "-v"], help="Show reasoning too.")
    ] = False,
    requests: Annotated[
        bool, Parameter(help="Show each request to a model as it was sent, and its reply.")
    ] = False,
    turn: Annotated[str | None, Parameter(help="With --requests, this turn's alone.")] = None,
    as_test: Annotated[bool, Parameter(help="Print it as a case for `holodeck test`.")] = False,
    options: Options = DEFAULTS,
) -> None:
    """Print a conversation, with its tool calls, decisions and spend."""

    async def work(runtime: Runtime) -> None:
        if as_test and (requests or turn or options.json):
            raise InvalidRequestError("--as-test cannot go with --requests, --turn or --json.")
        transcript = await _transcript(session := runtime.session(id, owner=owner))
        if requests or turn:
            show_requests(await session.requests(turn), as_json=options.json)
        elif as_test:
            _print_case(runtime, await session.transcript() or transcript, owner)
        elif options.json:
            turns = [_turn(turn) for turn in transcript.turns]
            pending = [
                {
                    "id": call.call_id,
                    "name": call.name,
                    "arguments": call.arguments,
                    "approvers": call.approvers,
                    "expires_at": call.expires_at and iso_time(call.expires_at),
                }
                | _agent(call.agent)
                for call in transcript.pending
            ]
            print_json({"id": id, "title": transcript.title, "turns": turns, "pending": pending})
        else:
            lines = wording.whole(transcript.turns, verbose=verbose)
            waits = [
                wording.waits_for(wait)
                for wait in transcript.waiting_for
                if not wait.can_answer and wait.kind != "agent"
            ]
            write([Text(f"Conversation {safe(id)}", "bold"), *lines, *waits])

    run(work, options)


@sessions.command(sort_key=1.5)
def rename(
    id: Id,
    title: Annotated[str, Parameter(help="Its new title.")],
    /,
    *,
    owner: flags.Owner = "default",
    options: Options = DEFAULTS,
) -> None:
    """Give a conversation a title."""

    async def work(runtime: Runtime) -> None:
        session = runtime.session(id, owner=owner)
        await _transcript(session)
        await session.rename(title)
        if options.json:
            print_json({"id": id, "title": (await _transcript(session)).title})
        else:
            write([Text(f"Renamed {safe(id)}.")])

    run(work, options)


@sessions.command(sort_key=2)
def delete(id: Id, /, *, owner: flags.Owner = "default", options: Options = DEFAULTS) -> None:
    """Delete a conversation, with its files."""

    async def work(runtime: Runtime) -> None:
        session = runtime.session(id, owner=owner)
        await _transcript(session)
        await session.delete()
        if options.json:
            print_json({"deleted": 1})
        else:
            write([Text(safe(f"Deleted {id}."))])

    run(work, options)


@sessions.command(sort_key=3)
def prune(
    *,
    older_than: Annotated[float, Parameter(help="Days since a conversation was last used.")],
    owner: Annotated[str | None, Parameter(help="This owner's alone, not everyone's.")] = None,
    options: Options = DEFAULTS,
) -> None:
    """Delete old conversations, with their files and request ids."""

    async def work(runtime: Runtime) -> None:
        if not older_than >= 0:
            raise InvalidRequestError(f"--older-than takes 0 days or more, not {older_than:g}.")
        deleted = await runtime.prune(older_than * _DAY, owner=owner)
        sentence = f"Deleted {wording.count(deleted, 'conversation')}."
        if options.json:
            print_json({"deleted": int(deleted), "skipped": deleted.skipped})
        elif deleted.skipped:
            write([Text(f"{sentence} Skipped {deleted.skipped:,} in use or waiting for approval.")])
        else:
            write([Text(sentence)])

    run(work, options)


@sessions.command(sort_key=3.5)
def erase(
    *,
    owner: Annotated[str, Parameter(help="Whose things to delete.")],
    options: Options = DEFAULTS,
) -> None:
    """Delete all that is one owner's: conversations, files and memory."""

    async def work(runtime: Runtime) -> None:
        erased, count = await runtime.erase(owner), wording.count
        if options.json:
            print_json(msgspec.to_builtins(erased))
        else:
            talks, files = (
                count(erased.conversations, "conversation"),
                count(erased.uploads, "upload"),
            )
            write([Text(f"Erased {talks}, {files} and {count(erased.facts, 'fact')}.")])

    run(work, options)


def _none_of(owner: str, others: list[str]) -> str:
    if not others:
        return "There are no conversations."
    more = f" and {len(others) - _MOST_OWNERS:,} more" if len(others) > _MOST_OWNERS else ""
    return (
        f"The owner {owner} has no conversations. Other owners do: "
        f"{', '.join(others[:_MOST_OWNERS])}{more}. Choose one with --owner."
    )


async def _list(read: Callable[..., Awaitable[SessionPage]], options: Options) -> bool:
    """Says whether there were any."""
    page = await read(limit=500)
    found = list(page.sessions)
    while page.next:
        page = await read(limit=500, after=page.next)
        found += page.sessions
    if page.titles_only:
        err.print(Text("This store can search titles only.", "dim"))
    if options.json:
        print_json([_listed(info) for info in found])
    elif found:
        write(_rows(found))
    return bool(found)


async def _transcript(session: Session) -> Transcript:
    if transcript := await session.transcript(file_contents=False):
        return transcript
    raise NotFoundError(
        f"There is no conversation {session.id!r}. `holodeck sessions list` shows their ids."
    )


def _print_case(runtime: Runtime, transcript: Transcript, owner: str) -> None:
    # It is bound for the end of a UTF-8 file, whose last line may lack its newline.
    sys.stdout.buffer.write(f"\n{as_test_case(runtime.agent, transcript, owner)}".encode())
    sys.stdout.flush()
    if any(turn.message and turn.message.files for turn in transcript.turns):
        err.print(Text("The case's files were saved beside the agent file.", "dim"))


def _rows(found: list[SessionInfo]) -> list[Text]:
    """One line each. Only a title is ever cut, since an id must be there to copy."""
    width = max(len(info.id) for info in found)
    rows = [Text(f"{'ID':<{width}}  {'Last used':<16}  Title", "bold")]
    for info in found:
        used = f"  {wording.moment(info.updated_at)}  "
        title = Text(safe(info.title))
        if out.is_terminal:
            title.truncate(max(out.width - width - len(used), 20), overflow="ellipsis")
        rows.append(Text.assemble((safe(info.id).ljust(width), "cyan"), (used, "dim"), title))
    return rows


def _listed(info: SessionInfo) -> dict[str, str | None]:
    created, updated = iso_time(info.created_at), iso_time(info.updated_at)
    times = {"created_at": created, "updated_at": updated}
    return {"id": info.id, "title": info.title, **times, "status": info.status}


def _turn(turn: TurnRecord) -> dict[str, Any]:
    messages = [
        {
            "role": message.role,
            "content": message.content,
            "reasoning": message.reasoning,
            "files": [file.name for file in message.files],
            "tool_calls": [_call(call) for call in message.tool_calls],
        }
        | _agent(message.agent)
        for message in filter(None, [turn.message, *turn.replies])
    ]
    error = turn.failure.message if turn.failure else None
    return {
        "id": turn.id,
        "status": turn.status,
        "finish_reason": turn.finish_reason,
        "error": error,
        "messages": messages,
        "tokens_used": msgspec.to_builtins(turn.tokens_used),
        "cost_usd": turn.cost_usd,
        "model": turn.model,
        "execution_time": turn.execution_time,
        "sources": msgspec.to_builtins(turn.sources),
        "files": msgspec.to_builtins(turn.files),
        "left_out": turn.left_out,
    } | ({"summary": msgspec.to_builtins(turn.summary)} if turn.summary else {})


def _agent(name: str | None) -> dict[str, str]:
    """Only a team names its agents."""
    return {"agent": name} if name else {}


def _call(call: ToolCall) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(call)
    if call.decision:
        shown["decision"]["at"] = iso_time(call.decision.at)
    return shown
