"""Watches a conversation whose runs wait for others, who answer from another process."""

import asyncio
import time
from contextlib import suppress

from rich.text import Text

from holodeck import HoloDeckError, Session, Transcript, TurnRecord, Wait
from transports.cli.terminal import wording

_INTERVAL = 1.0
_LATEST_TURNS = 100
_SERVERS_TURN = 3.0
"""Seconds for which an expiry is left to a server."""


class Awaited:
    """What waits for others, and which of the turns since it began to wait have been shown."""

    def __init__(self, session: Session) -> None:
        self.waits: list[Wait] = []
        self._session = session
        self._shown: set[str] = set()

    def note_shown(self, turn_id: str) -> None:
        if not self.waits:
            self._shown.clear()
        self._shown.add(turn_id)

    async def read(self) -> Transcript | None:
        return await self._session.transcript(file_contents=False, limit=_LATEST_TURNS)

    async def watch(self) -> None:
        """Return once the conversation has moved on."""
        while True:
            await asyncio.sleep(_INTERVAL)
            with suppress(HoloDeckError):  # The store, or the conversation, may be busy.
                transcript = await self.read()
                if not transcript or self.unseen_turns(transcript) or self._ended(transcript):
                    return
                await self._expire()

    def unseen_turns(self, transcript: Transcript) -> list[TurnRecord]:
        # If none has been shown, the conversation was cleared or edited elsewhere.
        turns = transcript.turns
        first = next((n for n, turn in enumerate(turns) if turn.id in self._shown), -1)
        # A person's messages are shown as they come, by `PersonWatch`.
        own = (turn for turn in turns[first:] if not any(reply.person for reply in turn.replies))
        return [turn for turn in own if turn.id not in self._shown]

    def decisions(self, transcript: Transcript) -> list[Text]:
        ended = {wait.call_id for wait in self._ended(transcript)}
        return [
            wording.tool_line(call.name, wording.decided(call.decision))
            for turn in (*transcript.turns, *transcript.forks)
            for reply in turn.replies
            for call in reply.tool_calls
            if call.id in ended and call.decision
        ]

    def update(self, transcript: Transcript | None) -> list[Wait]:
        """Watch what now waits for others, and give what is new among that."""
        before, waits = self.waits, transcript.waiting_for if transcript else []
        self.waits = [wait for wait in waits if not wait.can_answer and wait.kind != "agent"]
        return [wait for wait in self.waits if wait not in before]

    def _ended(self, transcript: Transcript) -> list[Wait]:
        return [wait for wait in self.waits if wait not in transcript.waiting_for]

    async def _expire(self) -> None:
        """There may be no server to do it. To join a conversation ends its waits that are due."""
        for wait in self.waits:
            grace = _SERVERS_TURN if wait.kind == "approval" else 0
            if wait.until and wait.until + grace <= time.time():
                await self._session.join()
                return
