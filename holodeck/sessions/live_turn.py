"""A turn as its listeners see it: text is published as it comes, all else once it is committed."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING, Protocol, Self

from actors import Feed, LaggedError
from holodeck.journal.conversation import Conversation
from holodeck.journal.records import Record, TurnEvent
from holodeck.journal.turn_log import TurnLog, numbered, since
from holodeck.messages.errors import HoloDeckError
from holodeck.messages.events import Event, TextChunk
from holodeck.messages.views import Reply
from holodeck.sessions.journal import Journal

if TYPE_CHECKING:
    from holodeck.telemetry.spans import TurnSpan

FEED_BYTES = 256 * 1024
_EVENT_BYTES = 150


class TurnStream(Protocol):
    """A turn, whether it runs here, runs elsewhere or has ended.

    Both methods raise if the turn's ending could not be stored.
    """

    @property
    def id(self) -> str: ...

    @property
    def is_first(self) -> bool: ...

    @property
    def error(self) -> HoloDeckError | None:
        """The very exception that failed the turn, where this process has it."""

    def batches(self, after: int) -> AsyncIterator[list[Event]]: ...

    async def reply(self) -> Reply: ...


class EndedTurn:
    error = None

    def __init__(self, log: TurnLog, *, is_first: bool) -> None:
        self._log = log
        self.id = log.id
        self.is_first = is_first

    @classmethod
    def find(cls, conversation: Conversation, turn_id: str | None) -> Self | None:
        """The named turn, or else the latest."""
        log = conversation.turns.get(turn_id or conversation.head)
        return cls(log, is_first=conversation.is_first(log.id)) if log else None

    async def batches(self, after: int) -> AsyncIterator[list[Event]]:
        if events := self._log.replay(after):
            yield events

    async def reply(self) -> Reply:
        return self._log.reply()


class LiveTurn:
    def __init__(self, log: TurnLog, *, is_first: bool, on_unsaved: Callable[[], None]) -> None:
        self.log = log
        self.id = log.id
        self.is_first = is_first
        self.error: HoloDeckError | None = None
        self.position = 0
        self.span: TurnSpan | None = None
        self._on_unsaved = on_unsaved
        self._feed: Feed[Event] = Feed(FEED_BYTES)
        self._unsaved: list[str] = []
        self._held: list[str] | None = None
        self._over = asyncio.Event()

    def say(self, text: str) -> None:
        if self._held is not None:
            self._held.append(text)
        elif not self._over.is_set():
            if not self._unsaved:
                self._on_unsaved()
                if self.span:
                    self.span.on_text()
            self._unsaved.append(text)
            self.position += len(text)
            self._feed.publish(TextChunk(self.id, self.position, text), _EVENT_BYTES + len(text))

    async def commit(
        self, journal: Journal, events: Sequence[TurnEvent] = (), also: Sequence[Record] = ()
    ) -> None:
        """Store the text so far and then `events`, and publish those."""
        events = numbered(events, self.position)
        if not (batch := [*self._unsaved_text(), *also, *events]):
            return
        # Text that comes meanwhile waits, so that the feed and the journal agree on the order.
        self._held = []
        await journal.commit(batch)
        held, self._held = self._held, None
        self._unsaved.clear()
        self.position = self.log.position
        for event in events:
            # The log holds these anyway, so their content costs the feed nothing.
            self._feed.publish(event, _EVENT_BYTES)
            if self.span:
                self.span.on_event(event)
        if self.log.ending:
            self._close()
        if held:
            self.say("".join(held))

    def abandon(self, error: HoloDeckError) -> None:
        """Give up without an ending, since none can be stored."""
        self.error, self._held = error, None
        if self.span:
            self.span.abandon(error.code)
        self._close()

    async def batches(self, after: int) -> AsyncIterator[list[Event]]:
        cursor = self._feed.cursor()
        caught_up = False
        while True:
            try:
                batch = await cursor.read()
            except LaggedError:
                batch, caught_up = [*self.log.events, *self._unsaved_text()], False
            if not batch:
                self._raise_if_abandoned()
                return
            if caught_up or (batch := since(batch, after)):
                caught_up, after = True, batch[-1].seq
                yield batch

    async def reply(self) -> Reply:
        await self._over.wait()
        self._raise_if_abandoned()
        return self.log.reply()

    def _unsaved_text(self) -> list[TextChunk]:
        return [TextChunk(self.id, self.position, "".join(self._unsaved))] if self._unsaved else []

    def _close(self) -> None:
        self._over.set()
        self._feed.close()

    def _raise_if_abandoned(self) -> None:
        if self.error and not self.log.ending:
            raise self.error
