"""Unwraps what child agents do, for a transport to show."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from holodeck import ChildEvent, Event, ReasoningChunk, TextChunk, ToolProgress, Update


class Below(NamedTuple):
    """An event of an agent at some depth."""

    path: tuple[str, ...]
    """The calls that lead to it, from the top conversation's down."""
    agent: str
    event: Event | ToolProgress


def unwrapped(outer: ChildEvent) -> Below:
    path = [outer.call_id]
    event: Update = outer.event
    while isinstance(event, ChildEvent):
        outer, event = event, event.event
        path.append(outer.call_id)
    return Below(tuple(path), outer.agent, event)


class Children:
    """A parent that rejoins its child relays it from the start. This drops what came before."""

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}

    def news(self, outer: ChildEvent) -> Iterator[Below]:
        below = unwrapped(outer)
        event, seen = below.event, self._positions.get(below.event.turn_id, 0)
        if isinstance(event, ToolProgress):
            yield below
        elif event.seq > seen:
            self._positions[event.turn_id] = event.seq
            if isinstance(event, TextChunk | ReasoningChunk):
                below = below._replace(event=replace(event, text=event.text[seen - event.seq :]))
            yield below
