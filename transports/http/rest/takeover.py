"""The stream on which a user hears of a person who joins their conversation."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from typing import Literal

import msgspec
from blacksheep import Response
from msgspec import Struct

from holodeck import HoloDeckError, Message, Takeover
from transports.http.operations import Exchange, Operation
from transports.http.streams import EventStream

News = Takeover | Message | None


class _WatchQuery(Struct):
    after: str = ""


class TakeoverChanged(Struct):
    """The agent has `requested` a person, one is `active`, or with null the agent answers."""

    status: Literal["requested", "active"] | None


class PersonMessage(Struct):
    """The transcript has it under the same id, with `by_person`."""

    message_id: str
    content: str


async def watch_takeover(exchange: Exchange) -> Response:
    """Hear of a person's messages as they come, and of who has the conversation.

    The stream begins with how things stand, and with the person's messages so far: all, or those
    that follow `Last-Event-ID` or the turn `after`. It stays open until the conversation is
    deleted or the server stops.
    """
    after = exchange.header(b"last-event-id") or exchange.query(_WatchQuery).after
    news = exchange.session(exchange.path("session_id")).watch(after or None)
    return EventStream(_writes(await anext(news), news))


async def _writes(first: News, rest: AsyncIterator[News]) -> AsyncGenerator[bytes, None]:
    yield _frame(first)
    with suppress(HoloDeckError):  # The client connects again, and is then told the cause.
        async for each in rest:
            yield _frame(each)


def _frame(news: News) -> bytes:
    if isinstance(news, Message):
        said = PersonMessage(news.id or "", news.content)
        head, data = f"id: {said.message_id}\nevent: person_message", msgspec.json.encode(said)
    else:
        changed = TakeoverChanged(news.status if news else None)
        head, data = "event: takeover", msgspec.json.encode(changed)
    return b"%b\ndata: %b\n\n" % (head.encode(), data)


OPERATIONS = [
    Operation(
        "GET",
        "/sessions/{session_id}/takeover",
        watch_takeover,
        parameters={"Last-Event-ID": str, "after": str},
        events={"takeover": TakeoverChanged, "person_message": PersonMessage},
        errors=(404, 422, 503),
    )
]
