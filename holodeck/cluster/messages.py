"""What nodes say to each other. Fields are only ever added."""

from msgspec import Struct

from holodeck.messages.commands import Command
from holodeck.messages.events import Update
from holodeck.messages.values import Failure
from holodeck.messages.views import Reply, Run, Transcript
from holodeck.store import Key


class Follow(Struct, frozen=True, tag="follow"):
    """Asks for a turn's events for a moment. The listener asks again from where it has got to."""

    key: Key
    turn_id: str
    after: int | None
    """None asks for no events, only for the reply."""
    progress: bool = False
    children: dict[str, int] = {}
    """How far the listener has heard each child's turn. Those events do not move `after`."""


class Seized(Struct, frozen=True, tag="seized"):
    """Tells a node that was taken for dead, in case it is not."""

    key: Key


class Request(Struct, frozen=True, omit_defaults=True):
    command: Command | Follow | Seized
    offered: bool = False
    """The sender is full, and no node hosts the session: the receiver may take it."""
    would_host: bool = False
    """The sender would rather host the session than relay its turn: the receiver may let it go."""


class Opened(Struct, frozen=True, tag="opened"):
    """The turn that a `Send` or `Join` names."""

    turn_id: str
    is_first: bool
    run_id: str = ""


class Events(Struct, frozen=True, tag="events"):
    """More responses follow. Without events, it only says that the node is still at work."""

    events: list[Update]


class Done(Struct, frozen=True, omit_defaults=True, tag="done"):
    transcript: Transcript | None = None
    run: Run | None = None
    reply: Reply | None = None
    """After a `Follow`, if the turn has ended and its events have all been sent."""


class Failed(Struct, frozen=True, tag="failed"):
    failure: Failure


class Moved(Struct, frozen=True, tag="moved"):
    """This node does not host the session, or is giving it up. Look at the lease again."""


Response = Opened | Events | Done | Failed | Moved
