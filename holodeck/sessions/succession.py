"""Replaces a runtime's agents while it runs. Each turn ends with those that it began with."""

import asyncio
from collections.abc import Sequence

from holodeck.sessions.services import Services
from holodeck.turns.feed import TurnFeed
from holodeck.turns.members import Members


class Succession:
    """Closes each edition of the agents: an earlier one after its last turn, and all at the end."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._leaving: dict[Members, asyncio.Task[None]] = {}

    def hand_to(self, members: Members) -> None:
        """`members` have started."""
        services = self._services
        old, services.members = services.members, members
        services.telemetry.follow(members.top.agent)
        self._leaving[old] = asyncio.create_task(self._close_after(old, [*services.running]))

    async def close(self) -> None:
        leaving = dict(self._leaving)
        for task in leaving.values():
            task.cancel()
        await asyncio.gather(*leaving.values(), return_exceptions=True)
        await asyncio.gather(*(members.close() for members in (*leaving, self._services.members)))

    async def _close_after(self, members: Members, turns: Sequence[TurnFeed]) -> None:
        for turn in turns:
            await turn.over.wait()
        await members.close()
        del self._leaving[members]
