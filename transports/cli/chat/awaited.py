"""Watches a conversation whose calls wait for an approver, who answers from another process."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from rich.text import Text

from holodeck import HoloDeckError, Session, ToolSuspended, Transcript, TurnRecord
from transports.cli.terminal import wording

_INTERVAL = 1.0
_LATEST_TURNS = 100
_SERVERS_TURN = 3.0
"""Seconds for which an expiry is left to a server."""


class Awaited:
    """The calls that wait for others, as they stood after the turn `last`."""

    def __init__(self, session: Session, calls: Sequence[ToolSuspended], last: str) -> None:
        self._session = session
        self._calls = calls
        self._last = last

    async def moved_on(self) -> Transcript | None:
        """The conversation, if it has gone past that turn."""
        transcript = await self._session.transcript(file_contents=False, limit=_LATEST_TURNS)
        return transcript if transcript and self.later_turns(transcript) else None

    async def watch(self) -> None:
        """Return once the conversation has moved on."""
        while True:
            await asyncio.sleep(_INTERVAL)
            with suppress(HoloDeckError):  # The store, or the conversation, may be busy.
                if await self.moved_on():
                    return
                await self._expire()

    def later_turns(self, transcript: Transcript) -> list[TurnRecord]:
        ids = [turn.id for turn in transcript.turns]
        if self._last not in ids:  # It was cleared or edited elsewhere.
            return transcript.turns[-1:]
        return transcript.turns[ids.index(self._last) + 1 :]

    def decisions(self, transcript: Transcript) -> list[Text]:
        ids = {call.call_id for call in self._calls}
        return [
            wording.tool_line(call.name, wording.decided(call.decision))
            for turn in transcript.turns
            for reply in turn.replies
            for call in reply.tool_calls
            if call.id in ids and call.decision
        ]

    async def _expire(self) -> None:
        """There may be no server to do it. A late answer counts as the expiry."""
        for call in self._calls:
            if call.expires_at and call.expires_at + _SERVERS_TURN <= time.time():
                await self._session.approve(call.call_id, approve=False)
