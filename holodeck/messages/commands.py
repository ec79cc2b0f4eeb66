"""What a session handle asks of whoever hosts the session: plain data, fit to cross a network."""

from typing import Literal

from msgspec import Struct

from actors import Work
from holodeck.messages.keys import Key
from holodeck.messages.values import Answer, ClientTool, Message

OnBusy = Literal["enqueue", "reject", "interrupt"]

START = "start"
"""The parent of a conversation's first turn."""


class _Command(Struct, frozen=True, omit_defaults=True):
    key: Key


class Send(_Command, Work, frozen=True, tag="send"):
    """Start a turn. The reply is its stream, or that of the turn which this request repeats."""

    turn_id: str
    message: Message | None
    answers: tuple[Answer, ...] = ()
    request_id: str | None = None
    on_busy: OnBusy = "enqueue"
    parent: str | None = None
    context: str = ""
    client_tools: tuple[ClientTool, ...] = ()
    attended: bool = True
    seed: tuple[Message, ...] = ()
    """The history to begin with, if the session has never existed."""
    traceparent: str | None = None


class Cancel(_Command, frozen=True, tag="cancel"):
    """End the named turn, or else the running one."""

    turn_id: str | None = None


class Join(_Command, frozen=True, tag="join"):
    """The reply is the stream of the named turn, or else of the running or latest one."""

    turn_id: str | None = None


class Read(_Command, frozen=True, tag="read"):
    """The reply is the session's transcript."""

    file_contents: bool = True


class Recover(_Command, Work, frozen=True, tag="recover"):
    """Resume or close the turns that a dead process left open."""


class Clear(_Command, frozen=True, tag="clear"):
    """Go on with an empty history."""


class Delete(_Command, frozen=True, tag="delete"):
    """Remove all that is stored of the session."""


Command = Send | Cancel | Join | Read | Recover | Clear | Delete
