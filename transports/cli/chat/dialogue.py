"""The back and forth of a chat: messages, commands, turns and approvals."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

import anyio
from rich.text import Text

from holodeck import (
    Approval,
    FileId,
    HoloDeckError,
    InvalidRequestError,
    Runtime,
    Session,
    ToolSuspended,
    Transcript,
    Turn,
    TurnEnded,
)
from holodeck.hosting import check_count
from transports.cli.chat.awaited import Awaited
from transports.cli.chat.dropped_path import attachment_path
from transports.cli.chat.pipe import Pipe
from transports.cli.chat.screen import Screen
from transports.cli.chat.turn_view import THINKING, Detail, TurnView
from transports.cli.reloading import Reloader
from transports.cli.terminal import passages, wording
from transports.cli.terminal.reporting import show_error, show_warning
from transports.cli.terminal.safe_text import safe
from transports.cli.terminal.signals import Signals
from transports.messages import check_text

if TYPE_CHECKING:
    from transports.cli.chat.keyboard import Keyboard

_OPEN = ("running", "queued")
_HELP = {
    "/attach PATH": "Send a file with your next message",
    "/retry": "Ask for another reply to your last message",
    "/edit [TEXT]": "Change your last message, and send it again",
    "/cost": "Show what this conversation has used",
    "/clear": "Start again with an empty history",
    "/sources": "Show the passages that the last reply drew on",
    "/help": "Show this list",
    "exit, quit": "Leave (or Ctrl-D)",
    "Ctrl-C": "Stop a reply, or clear the line; at an empty prompt, leave",
    "Alt-Enter": "Start a new line",
    "Up, Ctrl-R": "Recall or search earlier messages",
}


class Dialogue:
    """One chat, from the first prompt to the last.

    Without a `keyboard`, messages come from standard input and nobody can be asked.
    """

    def __init__(
        self,
        runtime: Runtime,
        reloader: Reloader,
        session: Session,
        screen: Screen,
        keyboard: "Keyboard | None",
        signals: Signals,
        *,
        owner: str,
        detail: Detail,
        max_messages: int | None,
    ) -> None:
        self._runtime = runtime
        self._reloader = reloader
        self._session = session
        self._screen = screen
        self._keyboard = keyboard
        self._signals = signals
        self._owner = owner
        self._detail = detail
        self._max_messages = max_messages
        self._files: list[FileId] = []
        self._open: list[Turn] = []
        self._last_turn = ""
        self._awaited: Awaited | None = None
        self._sent = 0
        self._warned = False
        self.stored = False
        """Whether there is a conversation to resume."""
        self.failed = False
        """Whether any message was refused or went unanswered."""

    async def run(self, earlier: Transcript | None) -> None:
        """Talk until the user leaves or the input ends."""
        source = self._keyboard or Pipe(self._runtime)
        pending: list[ToolSuspended] = []
        while True:
            try:
                if stored := earlier:
                    earlier = None
                    pending = await self._take_up(stored)
                if pending and (answers := await self._ask(pending)):
                    pending = []
                    pending = await self._turn(answers=answers)
                    continue
                self._wait_for_others(pending)
                pending = []
                self._screen.gap()
                if self._keyboard and self._awaited:
                    line = await self._keyboard.read_until(self._awaited.watch())
                else:
                    line = await source.read()
                if line and line.strip().lower() in ("exit", "quit", "/exit", "/quit"):
                    return
                pending = await self._follow_others()  # An answer may have come just before a line.
                if line is not None:
                    pending = await self._take(line)
            except EOFError:
                return
            except HoloDeckError as error:
                self.failed = True
                show_error(wording.problem(error))

    def note(self, text: str, style: str = "dim") -> None:
        if self._detail != "quiet":
            self._screen.show(Text(safe(text), style))

    async def cancel_open_turns(self) -> None:
        """For a user who leaves on purpose. Recovery would otherwise finish them later."""
        for turn in reversed(self._open):  # From the back, lest a cancel start the next one.
            with suppress(HoloDeckError):
                await turn.cancel()

    async def _take_up(self, earlier: Transcript) -> list[ToolSuspended]:
        """Recall a stored conversation, finish its open turns, and give the calls that wait."""
        messages = [turn.message.content for turn in earlier.turns if turn.message]
        self._sent, self.stored = len(messages), True
        self._last_turn = earlier.turns[-1].id if earlier.turns else ""
        self.note(f"Resuming {self._session.id} after {wording.count(self._sent, 'message')}.")
        unfinished = [turn for turn in earlier.turns if turn.status in _OPEN]
        if self._keyboard:
            self._keyboard.remember(messages)
            if self._detail != "quiet":
                self._screen.show(
                    *wording.recap([t for t in earlier.turns if t.status not in _OPEN])
                )
        if not unfinished:
            return earlier.pending
        with anyio.CancelScope(shield=True):
            self._open = [await self._session.join(turn.id) for turn in unfinished]
        for record, turn in zip(unfinished, self._open.copy(), strict=True):
            self._screen.gap()
            self.note(wording.unfinished(record))
            with self._working():
                await self._follow(turn)
        return await self._waiting_calls()

    def _wait_for_others(self, pending: Sequence[ToolSuspended]) -> None:
        theirs = [call for call in pending if call.approvers]
        for call in pending:
            if not call.approvers:
                self.note(f"A call of {call.name} waits for an answer. A new message denies it.")
        if theirs:
            self._awaited = Awaited(self._session, theirs, self._last_turn)
            self._screen.show(*map(wording.waits_for, theirs))
            self.note("Their answer will show here. A new message withdraws the request.")

    async def _follow_others(self) -> list[ToolSuspended]:
        """Show what an approver's answer or an expiry set off, and give the calls that wait."""
        if not ((awaited := self._awaited) and (transcript := await awaited.moved_on())):
            return []
        self._awaited = None
        self._screen.show(*awaited.decisions(transcript))
        for record in awaited.later_turns(transcript):
            if record.message:
                self.note(wording.unfinished(record))
            self._open.append(turn := await self._session.join(record.id))
            with self._working():
                await self._follow(turn)
        return await self._waiting_calls()

    async def _take(self, line: str) -> list[ToolSuspended]:
        """Act on one line, and give the calls that wait afterwards."""
        if not await self._takes_up_edits():
            self.note("Your line was not sent. The reload goes on.")
            return []
        check_text(line, self._runtime.agent)
        match line.strip().split(maxsplit=1):
            case []:
                self._screen.show(Text("That message is empty. Type one, or /help.", "dim"))
            case ["/help"]:
                rows = (Text.assemble((f"{k:<14}", "cyan"), does) for k, does in _HELP.items())
                self._screen.show(*rows)
            case ["/clear"]:
                await self._session.clear()
                self._files, self._sent, self._warned, self._awaited = [], 0, False, None
                self.note("The history is cleared.")
            case ["/sources"]:
                transcript = await self._session.transcript(file_contents=False, limit=1)
                sources = transcript.turns[-1].sources if transcript and transcript.turns else ()
                self._screen.show(*passages.all_whole(sources))
            case ["/cost"]:
                self._screen.show(
                    *wording.spent(await self._session.transcript(file_contents=False))
                )
            case ["/retry"]:
                turn_id, _ = await self._last_asked()
                return await self._turn(replaces=turn_id)
            case ["/edit", *text]:
                return await self._edit("".join(text))
            case ["/attach", *path]:
                await self._attach("".join(path))
            case [word] if self._keyboard and re.fullmatch("/[a-z]+", word):
                show_error(f"There is no command {word}. /help lists them.")
            case _:
                pending = await self._turn(line)
                self._warn_of_limit()
                return pending
        return []

    async def _takes_up_edits(self) -> bool:
        """Says no if the user will not wait for that."""
        if not await self._reloader.look():
            return True
        with self._screen.working("Reloading…"), self._signals.interruptible() as step:
            await self._reloader.catch_up()
        return not step.cancel_called

    async def _attach(self, typed: str) -> None:
        check_count(len(self._files) + 1)
        path = attachment_path(typed)
        with self._screen.working("Reading…"), self._signals.interruptible():
            self._files.append(await self._runtime.upload(path, owner=self._owner))
            self.note(f"Attached {path.name}. It goes with your next message.")

    async def _last_asked(self) -> tuple[str, str]:
        """The id of the last turn that has a message, and its text."""
        for limit in (1, None):  # A long conversation is read only after an approval.
            transcript = await self._session.transcript(file_contents=False, limit=limit)
            for turn in reversed(transcript.turns if transcript else ()):
                if turn.message:
                    return turn.id, turn.message.content
        raise InvalidRequestError("There is no message yet to send again.")

    async def _edit(self, text: str) -> list[ToolSuspended]:
        turn_id, asked = await self._last_asked()
        if not text:
            if not self._keyboard:
                raise InvalidRequestError("Give the new message after /edit.")
            if not (text := await self._keyboard.edit(asked)).strip():
                self.note("The message stays as it was.")
                return []
            check_text(text, self._runtime.agent)
        return await self._turn(text, replaces=turn_id)

    async def _turn(
        self, message: str = "", answers: Sequence[Approval] = (), *, replaces: str | None = None
    ) -> list[ToolSuspended]:
        with self._working():
            # Ctrl-C waits until there is a turn to cancel.
            with self._signals.interruptible() as step, anyio.CancelScope(shield=True):
                turn = await self._session.submit(
                    message, files=self._files, replaces=replaces, answers=answers
                )
            self._open.append(turn)
            self._files, self.stored, self._awaited = [], True, None
            self._sent += bool(message) and replaces is None
            if step.cancel_called:
                await turn.cancel()
            ended = await self._follow(turn)
        return await self._waiting_calls() if ended.status in ("suspended", "interrupted") else []

    def _working(self) -> AbstractContextManager[None]:
        ready = self._runtime.health().backend_ready
        return self._screen.working(THINKING if ready else "Starting…")

    async def _follow(self, turn: Turn) -> TurnEnded:
        view = TurnView(turn, self._screen, self._detail)
        with self._signals.interruptible() as step:
            ended = await view.follow()
        if step.cancelled_caught:
            await turn.cancel()
            ended = await view.follow()
        self._open.remove(turn)
        self._last_turn = turn.id
        self.failed |= ended.failure is not None
        return ended

    async def _waiting_calls(self) -> list[ToolSuspended]:
        transcript = await self._session.transcript(file_contents=False, limit=1)
        return transcript.pending if transcript else []

    async def _ask(self, pending: Sequence[ToolSuspended]) -> list[Approval]:
        answers = []
        for call in pending:
            if self._keyboard and call.needs == "approval" and not call.approvers:
                self._keyboard.discard_typed()
                self._screen.show(*wording.approval_request(call))
                answers.append(Approval(call.call_id, await self._keyboard.confirm("Allow it?")))
        return answers

    def _warn_of_limit(self) -> None:
        if self._max_messages and not self._warned and self._sent * 5 >= self._max_messages * 4:
            self._warned = True
            if self._detail != "quiet":
                show_warning(
                    f"This is message {self._sent}, and the limit is {self._max_messages}. Past "
                    "it, the model sees a summary of the older turns, which stay in the store."
                )
