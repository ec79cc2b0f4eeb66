"""What a store adds when several machines share it: a roster, leases and calls between nodes."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import NamedTuple, Protocol

from holodeck.store.protocol import Key, Presence

CALL_TIMEOUT = 2.5
"""Seconds without a response after which a call counts as lost."""

Respond = Callable[[bytes], Awaitable[None]]
"""Sends the caller one response. Raises `NoAnswerError` if the caller is out of reach."""
Handler = Callable[[bytes, Respond], Awaitable[None]]


class NoAnswerError(Exception):
    """The request may or may not have taken effect, and asking again may help."""


class Roster(Presence, Protocol):
    """The presence of nodes that show by heartbeats that they are alive."""

    on_return: Callable[[], None]
    """Called when this node is back after a gap in which others may have taken it for dead."""

    def present_since(self, moment: float) -> bool:
        """Whether no node can have taken this one for dead since `moment`, a monotonic time."""

    async def others(self) -> list[str]:
        """The other live nodes that run the same agent, in random order."""

    async def leave(self) -> None:
        """Count as dead from now on. Closing the store does this too."""


class Lease(NamedTuple):
    """The node that hosts a session, which holds for as long as that node is alive."""

    node: str
    revision: int


class LeaseTable(Protocol):
    """At most one lease for each session, changed by compare-and-set."""

    async def read(self, key: Key) -> Lease | None: ...

    async def write(self, key: Key, node: str, expected_revision: int) -> int:
        """The new revision, or 0 if the lease has another. A free lease has the revision 0."""

    async def remove(self, key: Key, revision: int) -> None:
        """Free the lease, unless it has been written again since."""


class Calls(Protocol):
    """Carries a request to another node and its responses back, in order, whatever their size."""

    async def serve(self, handler: Handler) -> None:
        """Pass each request for this node to `handler`, in a task of its own."""

    def call(self, node: str, request: bytes) -> AsyncGenerator[bytes]:
        """The node's responses, for as long as the caller reads. Raises `NoAnswerError`."""

    async def tell(self, node: str, request: bytes) -> None:
        """Send a request that may be lost, and ignore the response."""

    async def close(self) -> None:
        """Take no more requests, and give the last responses a moment to go out."""


class SharedStore(Protocol):
    """What a cluster needs of its store, beyond `Store`."""

    @property
    def presence(self) -> Roster: ...

    @property
    def leases(self) -> LeaseTable: ...

    @property
    def calls(self) -> Calls: ...
