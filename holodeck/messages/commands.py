"""What a session handle asks of whoever hosts the session: plain data, fit to cross a network."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from actors import Asks, Work
from holodeck.messages.callers import Caller
from holodeck.messages.errors import HoloDeckError
from holodeck.messages.events import Event, Update
from holodeck.messages.keys import Key
from holodeck.messages.values import Answer, ClientTool, Message
from holodeck.messages.views import Reply, Transcript, Usage

OnBusy = Literal["enqueue", "reject", "interrupt"]

START = "start"
"""The parent of a conversation's first turn."""


class TurnStream(Protocol):
    """A turn, whether it runs here, runs elsewhere or has ended.

    Its methods raise if the turn's ending could not be stored, or is left to another process.
    """

    @property
    def id(self) -> str: ...

    @property
    def is_first(self) -> bool: ...

    @property
    def error(self) -> HoloDeckError | None:
        """The very exception that failed the turn, where this process has it."""

    def batches(self, after: int) -> AsyncIterator[list[Event]]: ...

    def updates(self, after: int) -> AsyncIterator[Sequence[Update]]:
        """The same, with what passes unstored, if this stream is in touch with the running turn."""

    async def reply(self) -> Reply: ...


class Asleep:
    """The supervisor's reply when no actor holds the session. Its host then reads the journal."""


ASLEEP = Asleep()


class Origin(Struct, frozen=True):
    """Where a child session's turn comes from."""

    agent: str
    """The one that is called."""
    session_id: str
    """Of the conversation at the top."""
    turn_id: str
    """The parent's."""
    top_turn_id: str
    depth: int
    spent: Usage
    """By the top turn and its children so far."""
    remembered: bool
    """More turns may follow."""


class _Command(Struct, frozen=True, omit_defaults=True):
    key: Key


class Send(_Command, Work, Asks[TurnStream], frozen=True, tag="send"):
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
    withdraws: str | None = None
    """A waiting call. The turn only denies it and all that wait with it, and ends as cancelled."""
    unless_waiting: bool = False
    """Refuse the message while a call waits for an answer, rather than deny that call."""
    caller: Caller | None = None
    """The owner's roles, claims and token."""
    decider: Caller | None = None
    """Who gives the answers from outside the conversation. The turn goes on as it was asked."""
    asked_in: str | None = None
    """The turn that made the call which the decider saw. A provider may use its id again."""
    expires: bool = False
    """The answers are the clock's, and the turn goes on likewise."""
    origin: Origin | None = None
    """For a child. Its parent has checked the owner's limits, and who gave the answers."""
    state: dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    request_digest: str | None = None
    """Of all that was asked, so that a `request_id` cannot stand for another request."""
    user: str | None = None
    """One of several people behind the owner, whose memory is kept apart."""


class Cancel(_Command, Asks[Asleep | None], frozen=True, tag="cancel"):
    """End the named turn, or else the running one."""

    turn_id: str | None = None


class Join(_Command, Asks[TurnStream | Asleep | None], frozen=True, tag="join"):
    """The reply is the stream of the named turn, or else of the running or latest one."""

    turn_id: str | None = None


class Read(_Command, Asks[Transcript | Asleep | None], frozen=True, tag="read"):
    """The reply is the session's transcript."""

    limit: int | None = None
    before: str | None = None
    branch: str | None = None
    last: str | None = None
    """The turn to end with, on whichever branch."""


class Recover(_Command, Work, Asks[None], frozen=True, tag="recover"):
    """Resume or close the turns that a dead process left open."""


class Rename(_Command, Asks[Asleep | None], frozen=True, tag="rename"):
    """Give the conversation a title."""

    title: str


class Clear(_Command, Asks[None], frozen=True, tag="clear"):
    """Go on with an empty history."""


class Delete(_Command, Asks[None], frozen=True, tag="delete"):
    """Remove all that is stored of the session."""

    unused_since: float | None = None
    """Raise `SessionBusyError` instead, if the session has been used since this time."""


Command = Send | Cancel | Join | Read | Recover | Rename | Clear | Delete


class Host(Protocol):
    """Takes a command to its session, wherever that runs."""

    async def send(self, command: Send) -> TurnStream: ...

    async def join(self, command: Join) -> TurnStream | None: ...

    async def read(self, command: Read) -> Transcript | None: ...

    async def perform(self, command: Cancel | Recover | Rename | Clear | Delete) -> None: ...
