"""Where a session handle's commands go, and the host that runs sessions in this process."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from actors import Asks, OverloadedError, StoppedError
from holodeck.journal.admission import TOO_MANY_WAITING
from holodeck.messages.commands import (
    Asleep,
    Cancel,
    Join,
    Order,
    Rate,
    Read,
    ReadRun,
    Rename,
    Request,
    TurnStream,
    Wake,
)
from holodeck.messages.errors import (
    RESTARTING,
    MailboxFullError,
    NotFoundError,
    NotReadyError,
)
from holodeck.messages.keys import Key
from holodeck.messages.views import Run, Transcript
from holodeck.sessions.supervisor import Supervisor, Vacate
from holodeck.storage.journal import HeldElsewhereError, Journal
from holodeck.storage.stored_turns import EndedTurn, ForeignTurn, find, view
from holodeck.store import ConflictError
from holodeck.turns.signals import PATIENCE

R = TypeVar("R")


class LocalHost:
    """A sleeping session is read from its journal, which wakes nothing and takes no slot."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    async def send(self, command: Request) -> TurnStream:
        try:
            return await self._ask(command)
        except HeldElsewhereError as error:
            if not error.repeated_turn:
                raise
            stream = await self.join(Join(command.key, error.repeated_turn))
        if not stream:
            raise NotFoundError("The conversation has been deleted.")
        return stream

    async def join(self, command: Join) -> TurnStream | None:
        async def asleep(journal: Journal, held_elsewhere: bool) -> TurnStream | None:
            if not (log := await find(journal, command.turn_id)):
                return None
            due = journal.conversation.next_deadline()
            if due and due <= time.time() and not journal.conversation.open:
                await self._ask(Wake(command.key, is_awaited=True))
                return await self.join(command)
            if held_elsewhere and not log.ending:
                return ForeignTurn(journal, log.id, lambda: self.join(Join(command.key, log.id)))
            if not log.ending:
                fates = await journal.fates()
                if not fates[log.id]:
                    await self._ask(Wake(command.key, is_awaited=True))
                    return await self.join(Join(command.key, log.id))
                await journal.close_abandoned(fates)
            return EndedTurn(journal, log)

        return await self._ask_or(command, command.key, asleep)

    async def read(self, command: Read) -> Transcript | None:
        transcript: Transcript | None = await self._view(command)
        return transcript

    async def read_run(self, command: ReadRun) -> Run | None:
        run: Run | None = await self._view(command)
        return run

    async def _view(self, command: Read | ReadRun) -> Any:
        async def asleep(journal: Journal, held_elsewhere: bool) -> Any:
            going_on = list(journal.conversation.open)
            if not held_elsewhere:
                going_on = [turn for turn, fate in (await journal.fates()).items() if not fate]
            return await view(journal, command, going_on)

        return await self._ask_or(command, command.key, asleep)

    async def perform(self, command: Order) -> None:
        if isinstance(command, Cancel):
            await self._ask_or(command, command.key, partial(_cancel_asleep, command.turn_id))
        elif isinstance(command, Rename | Rate):
            await self._ask_or(command, command.key, partial(_annotate_asleep, command))
        else:
            await self._ask(command)

    async def vacate(self, key: Key) -> bool:
        return await self._ask(Vacate(key))

    async def fence(self, key: Key) -> None:
        """Keep the process that last held the session from writing to it again. Resumes nothing."""

        async def asleep(journal: Journal, held_elsewhere: bool) -> None:
            if journal.conversation.open:
                await journal.close_abandoned(await journal.fates())
                await journal.commit([])

        await self._ask_or(Read(key, limit=1), key, asleep)

    async def _ask_or(
        self,
        command: Asks[R | Asleep],
        key: Key,
        asleep: Callable[[Journal, bool], Awaitable[R]],
    ) -> R:
        """The actor's reply, or else what `asleep` makes of the journal."""
        while isinstance(reply := await self._ask(command), Asleep):
            journal = self._supervisor.journal_of(key)
            await journal.wake()
            # An open turn may be that of an actor which woke while the journal loaded.
            if journal.conversation.open and not isinstance(
                reply := await self._ask(command), Asleep
            ):
                break
            seq, held_elsewhere = journal.seq, await journal.is_held_elsewhere()
            if journal.seq != seq and not held_elsewhere:
                continue
            with suppress(ConflictError):
                return await asleep(journal, held_elsewhere)
        return reply

    async def _ask(self, command: Asks[R]) -> R:
        try:
            return await self._supervisor.ref.ask(command, PATIENCE)
        except OverloadedError:
            raise MailboxFullError(TOO_MANY_WAITING) from None
        except StoppedError:
            raise NotReadyError(RESTARTING) from None
        except TimeoutError:
            raise NotReadyError("The runtime is not taking commands.") from None


async def _annotate_asleep(command: Rename | Rate, journal: Journal, held_elsewhere: bool) -> None:
    if held_elsewhere:
        raise HeldElsewhereError
    await journal.annotate(command)


async def _cancel_asleep(turn_id: str | None, journal: Journal, held_elsewhere: bool) -> None:
    """A turn that would be resumed must be ended in the journal."""
    if not (log := await find(journal, turn_id)) or log.ending:
        return
    if held_elsewhere:
        raise HeldElsewhereError
    fates = await journal.fates()
    if not fates[log.id]:
        await journal.close_asleep(log.id, "cancelled", None)
