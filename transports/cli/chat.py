"""`holodeck chat`: sets up the runtime and the terminal for a dialogue, and says goodbye."""

import asyncio
import shlex
import shutil
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators
from msgspec import Struct
from rich.text import Text

from holodeck import Agent, HoloDeckError, InvalidRequestError, NotFoundError, Runtime
from holodeck.config import redact, require_credentials
from holodeck.messages.values import Progress
from transports.cli import flags
from transports.cli.asides import asides_to
from transports.cli.console import out
from transports.cli.dialogue import Dialogue
from transports.cli.loading import load
from transports.cli.progress import Steps
from transports.cli.reporting import reporting
from transports.cli.safe_text import safe
from transports.cli.screen import LiveScreen, PlainScreen, Screen
from transports.cli.signals import SignalError, Signals
from transports.cli.turn_view import Detail

if TYPE_CHECKING:
    from transports.cli.keyboard import Keyboard

_MAX_MESSAGES = 50


class _Wishes(Struct, frozen=True):
    path: Path
    latest: bool
    resume: str | None
    store: str | None
    owner: str
    max_messages: int
    force_ingest: bool
    detail: Detail


def chat(
    agent: flags.AgentPath = flags.DEFAULT_AGENT,
    *,
    latest: Annotated[
        bool, Parameter(name=["--continue", "-c"], help="Go on with the latest conversation.")
    ] = False,
    resume: Annotated[str | None, Parameter(help="Go on with the conversation of this id.")] = None,
    max_messages: Annotated[
        int,
        Parameter(
            name=["--max-messages", "-m"],
            help="How many of your latest messages the model sees.",
            validator=validators.Number(gte=1),
        ),
    ] = _MAX_MESSAGES,
    store: flags.Store = None,
    owner: flags.Owner = "default",
    verbose: flags.Verbose = False,
    quiet: flags.Quiet = False,
    observability: flags.Observability = False,
    force_ingest: flags.ForceIngest = False,
    debug: flags.Debug = False,
) -> int:
    with reporting(debug=debug, quiet=quiet):
        if latest and resume is not None:
            raise InvalidRequestError("Give either --continue or --resume, not both.")
        loaded = load(agent, observability=observability)
        require_credentials(loaded)
        if not (verbose or quiet):
            verbose, quiet = loaded.execution.verbose, loaded.execution.quiet
        detail: Detail = "quiet" if quiet else "verbose" if verbose else "normal"
        wishes = _Wishes(agent, latest, resume, store, owner, max_messages, force_ingest, detail)
        code = asyncio.run(_chat(loaded, wishes))
    # Python may yet wait for a thread that is importing an SDK. Ctrl-C then just ends it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return code


async def _chat(agent: Agent, wishes: _Wishes) -> int:
    quiet = wishes.detail == "quiet"
    live = sys.stdin.isatty() and sys.stdout.isatty() and not out.is_dumb_terminal
    steps = Steps(announce=not (live or quiet))
    screen: Screen = LiveScreen(steps) if live else PlainScreen()
    keyboard = _keyboard(steps if live else Steps())

    def on_progress(step: Progress) -> None:
        steps.report(step)
        if keyboard:
            keyboard.redraw()

    def aside(line: Text) -> None:
        if keyboard:
            keyboard.make_room()
        screen.aside(line)

    runtime = Runtime(
        agent,
        store=wishes.store,
        max_messages=wishes.max_messages,
        force_ingest=wishes.force_ingest,
        on_progress=on_progress,
    )
    with ExitStack() as terminal:
        terminal.enter_context(asides_to(aside, quiet=quiet))
        if keyboard:
            terminal.enter_context(keyboard.held())
        signals = Signals(attended=keyboard is not None)
        async with runtime:
            return await _converse(runtime, wishes, screen, keyboard, signals)


async def _converse(
    runtime: Runtime, wishes: _Wishes, screen: Screen, keyboard: "Keyboard | None", signals: Signals
) -> int:
    session_id = wishes.resume
    if wishes.latest and (found := (await runtime.sessions(owner=wishes.owner, limit=1)).sessions):
        session_id = found[0].id
    session = runtime.session(session_id, owner=wishes.owner, attended=keyboard is not None)
    earlier = None if session_id is None else await session.transcript()
    if wishes.resume is not None and earlier is None:
        raise NotFoundError(
            f"There is no conversation {wishes.resume!r}. `holodeck sessions list` shows their ids."
        )
    dialogue = Dialogue(
        runtime,
        session,
        screen,
        keyboard,
        signals,
        owner=wishes.owner,
        detail=wishes.detail,
        max_messages=wishes.max_messages,
    )
    if keyboard and wishes.detail != "quiet":
        screen.show(*_greeting(runtime.agent))
    if wishes.latest and earlier is None:
        dialogue.note("There is no conversation to continue, so this is a new one.")
    starting = asyncio.create_task(_start(runtime, signals))
    try:
        with signals.stoppable():
            if not keyboard:
                await starting
            await dialogue.run(earlier)
        code = 2 if dialogue.failed and not keyboard else 0
    except SignalError as stop:
        code = stop.exit_code
    finally:
        starting.cancel()
    with suppress(OSError):  # The terminal may have been closed.
        if dialogue.stored and wishes.store != "memory":
            dialogue.note("Goodbye. To go on with this conversation:")
            dialogue.note(f"  {_resume_command(runtime.agent, wishes, session.id)}", style="")
        else:
            dialogue.note("Goodbye.")
    return code


async def _start(runtime: Runtime, signals: Signals) -> None:
    try:
        await runtime.start_backend()
    except HoloDeckError as error:
        signals.stop(error)


def _keyboard(steps: Steps) -> "Keyboard | None":
    if not (sys.stdin.isatty() and (sys.stdout.isatty() or sys.stderr.isatty())):
        return None
    from transports.cli.keyboard import Keyboard  # A pipe does not wait for prompt_toolkit.

    return Keyboard(steps)


def _greeting(agent: Agent) -> list[Text]:
    model = f" · {safe(agent.model.name)} ({agent.model.provider})"
    return [
        Text.assemble((safe(agent.name), "bold"), (model, "dim")),
        Text("Type /help for commands, exit to leave.", "dim"),
    ]


def _resume_command(agent: Agent, wishes: _Wishes, session_id: str) -> str:
    on_path = shutil.which("holodeck")
    is_this = on_path and Path(on_path).resolve() == Path(sys.argv[0]).resolve()
    words = ["holodeck" if is_this else sys.argv[0], "chat"]
    if wishes.path != flags.DEFAULT_AGENT:
        words.append(str(wishes.path))
    for flag, value, default in [
        ("--store", wishes.store, None),
        ("--owner", wishes.owner, "default"),
        ("--max-messages", wishes.max_messages, _MAX_MESSAGES),
        ("--resume", session_id, None),
    ]:
        if value != default:
            words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    return redact(agent, shlex.join(words))
