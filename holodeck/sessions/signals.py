"""What the supervisor, the session actors and their drivers tell one another, in this process."""

from collections.abc import Sequence

from msgspec import Struct

from actors import Asks, Stop
from holodeck.journal.records import SummaryMade
from holodeck.messages.errors import HoloDeckError
from holodeck.messages.events import ToolSuspended
from holodeck.messages.exchange import Verdict
from holodeck.messages.keys import Key
from holodeck.messages.values import Child, Need, ToolCall, ToolResult
from holodeck.messages.views import Usage

PATIENCE = 60.0
"""The deadline of every ask. Each step behind one has a far shorter deadline of its own."""


# From a driver to its session actor.


class Admit(Struct, Asks[Verdict], frozen=True):
    """A call asks to pass the gate."""

    attempt: object
    call: ToolCall
    needs: Need | None
    rerun: bool


class Settle(Struct, Asks[None], frozen=True):
    """A call has its result."""

    turn_id: str
    result: ToolResult


class Park(Struct, Asks[None], frozen=True):
    """A call to an agent has to wait for the answers to that agent's requests."""

    attempt: object
    call_id: str
    child: Child
    usage: Usage | None
    requests: Sequence[ToolSuspended]


class Finished(Struct, frozen=True):
    """The backend has nothing more to say in this attempt."""

    attempt: object
    error: HoloDeckError | None = None


class Lost(Struct, frozen=True):
    """The subprocess died between turns."""

    driver: object


class SummaryDone(Struct, frozen=True):
    """From the summariser's task, with None if it failed."""

    summary: SummaryMade | None
    failure: str = ""


# From a timer, or the supervisor, to a session actor.


class SaveText(Struct, frozen=True):
    turn_id: str


class Delegated(Struct, frozen=True):
    """The running turn has begun to wait for a child."""


class Wake(Struct, frozen=True):
    """What the actor was waiting for may have come: a time, or the end of a call."""


class CancelAndStop(Stop):
    """The session is about to be cleared or deleted."""


# To the supervisor.


class Vacate(Struct, Asks[bool], frozen=True):
    """Put the session to sleep if it is idle and cheap to wake. The reply says that it sleeps."""

    key: Key


class Stranded(Struct, frozen=True):
    """The actor is exiting with turns still open in the store."""

    key: Key
