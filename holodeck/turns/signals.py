"""What a session's actor is told by the tasks that work for it, and by its timers."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from actors import Asks
from holodeck.journal.records import Resolved, SummaryMade, TurnEntry
from holodeck.messages.errors import HoloDeckError

PATIENCE = 60.0
"""The deadline of every ask. Each step behind one has a far shorter deadline of its own."""


class Write(Struct, Asks[bool], frozen=True):
    """Store what `records` makes of the journal as it is by then. False if the turn is over."""

    turn: object
    records: Callable[[], Sequence[TurnEntry | Resolved]]


class Finished(Struct, frozen=True):
    """The backend has nothing more to say in this attempt."""

    attempt: object
    error: HoloDeckError | None = None


class Lost(Struct, frozen=True):
    """The subprocess died between turns."""

    driver: object


class SummaryDone(Struct, frozen=True):
    """From the summariser's task: the summary, or why there is none."""

    summary: SummaryMade | None
    failure: str = ""


class SaveText(Struct, frozen=True):
    turn_id: str


class AwaitsChild(Struct, frozen=True):
    """The running turn has begun to wait for a child, which may need its slot."""


class Recheck(Struct, frozen=True):
    """What the actor was waiting for may have come: a time, or the end of a call or a backend."""
