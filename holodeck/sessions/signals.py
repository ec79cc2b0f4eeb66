"""What the supervisor, the session actors and their drivers tell one another, in this process."""

from typing import Literal

from msgspec import Struct

from holodeck.backends.protocols import Checkpoint
from holodeck.messages.errors import HoloDeckError
from holodeck.messages.values import Need, TokenUsage, ToolCall, ToolResult
from holodeck.store import Key

PATIENCE = 60.0
"""The deadline of every ask. Each step behind one has a far shorter deadline of its own."""


class Signal(Struct, frozen=True):
    pass


# From a driver to its session actor.


class Admit(Signal, frozen=True):
    """The reply is the gate's verdict."""

    turn_id: str
    call: ToolCall
    needs: Need | None


class Settle(Signal, frozen=True):
    turn_id: str
    result: ToolResult


class Finished(Signal, frozen=True):
    turn_id: str
    error: HoloDeckError | None = None


class Lost(Signal, frozen=True):
    """The subprocess died between turns."""

    driver: object


class Spent(Struct):
    """What a driver gathers during a turn, for the actor to store with any ending."""

    usage: TokenUsage = TokenUsage()
    checkpoint: Checkpoint | None = None


# From a timer, or the supervisor, to a session actor.


class SaveText(Signal, frozen=True):
    turn_id: str


class Stop(Signal, frozen=True):
    """End the open turns in this way, close the backend session and exit."""

    status: Literal["cancelled", "interrupted"] = "interrupted"


# To the supervisor.


class Settled(Signal, frozen=True):
    """One `Send` is done with: its turn has ended, or it never became one."""

    key: Key
    holds_backend: bool
    completed: bool = False


class Crashed(Signal, frozen=True):
    key: Key


class MayOpen(Signal, frozen=True):
    """The reply is the backoff to wait before opening a backend session, or an error."""

    key: Key


class Exited(Signal, frozen=True):
    """The session's actor, or the clearing or deleting of it, has come to an end."""

    key: Key


class Expire(Signal, frozen=True):
    pass


class Evict(Signal, frozen=True):
    """Stop the session's actor, since another machine hosts the session now."""

    key: Key


class HandOver(Signal, frozen=True):
    """Keep no idle actor from now on, so that other machines can take the sessions."""


class Shutdown(Signal, frozen=True):
    pass
