"""Plays the outside world for a workflow under test: gives the case's events, and skips time."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace
from ulid import ULID

from holodeck.config import Agent
from holodeck.messages.callers import Caller
from holodeck.messages.commands import Resolution, Resolve
from holodeck.messages.errors import HoloDeckError
from holodeck.messages.keys import Key
from holodeck.messages.views import Wait
from holodeck.workflows import events

MOST_SKIPS = 1000
"""A workflow that polls would otherwise go round for ever."""


class Outside:
    def __init__(self, agent: Agent, key: Key, given: Mapping[str, Any]) -> None:
        self._agent, self._key, self._given = agent, key, given
        self._sent: set[str] = set()
        self._skips, self._skipped = 0, 0.0
        self._due: dict[str, float] = {}
        """When each wait would end, if all the time that has been skipped had passed."""

    def next(self, waits: Sequence[Wait]) -> Resolve:
        """An event that is awaited, once for each run, or else the end of the shortest wait."""
        for wait in waits:
            if wait.until:
                self._due.setdefault(wait.call_id, wait.until + self._skipped)
        for wait in waits:
            is_given = wait.kind == "event" and wait.name in self._given
            if is_given and (address := wait.arguments["address"]) not in self._sent:
                self._sent.add(address)
                sender = Caller(self._key.owner, wait.approvers)
                request = events.to_address(self._agent, address, sender, self._given[wait.name])
                return replace(request, background=False)
        if not (timed := [wait for wait in waits if wait.until]):
            names = ", ".join(dict.fromkeys(wait.name for wait in waits))
            raise HoloDeckError(f"The run waits for an event that `events` does not give: {names}.")
        if self._skips == MOST_SKIPS:
            raise HoloDeckError(f"The run had not ended after {MOST_SKIPS:,} waits were skipped.")
        first = min(timed, key=lambda wait: self._due[wait.call_id])
        self._skips += 1
        self._skipped = self._due[first.call_id] - time.time()
        ended = Resolution(first.call_id, "expired")
        return Resolve(self._key, turn_id=str(ULID()), answers=(ended,))
