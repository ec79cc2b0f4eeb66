"""Where a session handle's commands go, and the host that runs sessions in this process."""

from typing import Any, Protocol

from actors import OverloadedError, StoppedError
from holodeck.messages.commands import Cancel, Clear, Command, Delete, Join, Read, Recover, Send
from holodeck.messages.errors import MailboxFullError, NotReadyError
from holodeck.messages.keys import Key
from holodeck.messages.views import Transcript
from holodeck.sessions.journal import Journal
from holodeck.sessions.live_turn import EndedTurn, TurnStream
from holodeck.sessions.signals import PATIENCE
from holodeck.sessions.supervisor import ASLEEP, Supervisor


class Host(Protocol):
    async def send(self, command: Send) -> TurnStream: ...

    async def join(self, command: Join) -> TurnStream | None: ...

    async def read(self, command: Read) -> Transcript | None: ...

    async def perform(self, command: Cancel | Recover | Clear | Delete) -> None: ...


class LocalHost:
    """Reading a sleeping session does not wake it, and so takes no slot."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    async def send(self, command: Send) -> TurnStream:
        stream: TurnStream = await self._ask(command)
        return stream

    async def join(self, command: Join) -> TurnStream | None:
        found: TurnStream | Journal | None = await self._ask_or_load(command)
        if isinstance(found, Journal):
            await found.close_abandoned()
            return EndedTurn.find(found.conversation, command.turn_id)
        return found

    async def read(self, command: Read) -> Transcript | None:
        found: Transcript | Journal | None = await self._ask_or_load(command)
        return found.conversation.transcript(live=()) if isinstance(found, Journal) else found

    async def perform(self, command: Cancel | Recover | Clear | Delete) -> None:
        await self._ask(command)

    async def fence(self, key: Key) -> None:
        """Keep the process that last held the session from writing to it again. Resumes nothing."""
        await self.join(Join(key))

    async def _ask_or_load(self, command: Join | Read) -> Any:
        """The actor's reply, or else the session's journal."""
        if (reply := await self._ask(command)) is not ASLEEP:
            return reply
        journal = Journal(self._supervisor.store_of(command.key), command.key)
        await journal.load()
        # An open turn is a dead process's, unless an actor woke while the journal loaded.
        if journal.conversation.open and (reply := await self._ask(command)) is not ASLEEP:
            return reply
        return journal

    async def _ask(self, command: Command) -> Any:
        try:
            return await self._supervisor.ref.ask(command, PATIENCE)
        except OverloadedError:
            raise MailboxFullError("Too many messages wait in this runtime.") from None
        except (StoppedError, TimeoutError):
            raise NotReadyError("The runtime is not taking commands.") from None
