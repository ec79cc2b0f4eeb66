"""Lists journals from their labels alone, so that there is no index to fall out of step.

A stream is in order of writing, but can only be read forwards. A page is found by reading ever
longer stretches back from the end, until what is left must be older than the whole page.
"""

import asyncio
import heapq
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import NamedTuple

import msgspec
from nats.aio.msg import Msg

from holodeck.messages.feedback import NO_TOTALS
from holodeck.store.nats.connection import ANSWER_PATIENCE, LOST
from holodeck.store.nats.layout import HEADER, label_of
from holodeck.store.nats.stream import Stream, key_of
from holodeck.store.protocol import ALL, Entry
from holodeck.store.shared import NoAnswerError

_FIRST_STRETCH = 512
_FETCH = 512
_CLOCK_SKEW = 1.0
"""How far a node's clock may be ahead of NATS's before a page can leave out a session."""


class _Write(NamedTuple):
    seq: int
    stored_at: float
    subject: str
    label: str


class Head(NamedTuple):
    """A journal, as its last label shows it."""

    seq: int
    entry: Entry


async def latest(
    stream: Stream,
    pattern: str,
    limit: int,
    since: float | None,
    wanted: Callable[[list[Head]], Awaitable[list[Head]]],
) -> list[Head]:
    """The newest of the journals that `wanted` keeps, which keeps none from before `since`."""
    page: list[Head] = []
    seen: set[str] = set()
    end = await _last_seq(stream, pattern)
    length = end if limit == ALL else _FIRST_STRETCH  # Each stretch costs a consumer.
    while end > 0:
        start = max(1, end - length + 1)
        writes, began_at = await _read(stream, pattern, start, end)
        found = _heads(write for subject, write in writes.items() if subject not in seen)
        seen.update(writes)
        page = heapq.nlargest(limit, page + await wanted(found), key=_rank)
        oldest_wanted = page[-1].entry.updated_at if len(page) == limit else since
        if oldest_wanted is not None and oldest_wanted > began_at + _CLOCK_SKEW:
            break
        end, length = start - 1, length * 2
    return page


async def written_after(stream: Stream, pattern: str, seq: int) -> tuple[int, list[Head]]:
    """The seq of the last write that matches, and the journals that were written after `seq`."""
    end = await _last_seq(stream, pattern)
    writes, _ = await _read(stream, pattern, seq + 1, end)
    return end, _heads(writes.values())


def _rank(head: Head) -> tuple[float, str, str]:
    return head.entry.updated_at, head.entry.key.owner, head.entry.key.id


def _heads(writes: Iterable[_Write]) -> list[Head]:
    heads = []
    for write in writes:
        if not (label := label_of(write.label)).deleted:
            shown = (label.title, label.created_at, label.updated_at, label.status)
            entry = Entry(key_of(write.subject), *shown, label.totals or NO_TOTALS)
            heads.append(Head(write.seq, entry))
    return heads


async def _last_seq(stream: Stream, pattern: str) -> int:
    return last.seq if (last := await stream.last(pattern)) else 0


async def _read(
    stream: Stream, pattern: str, start: int, end: int
) -> tuple[dict[str, _Write], float]:
    """Each subject's last write in the stretch, and a time that no earlier write is later than.

    Some message is always at or past `end`, since only a later tombstone removes one.
    """
    last: dict[str, _Write] = {}
    began_at = float("inf")

    async def go_on() -> None:
        """Read until the end, or until the consumer fails after it has got somewhere."""
        nonlocal start, began_at
        resumed_at = start
        try:
            async with _consumer(stream, pattern, start) as writes:
                async for write in writes:
                    began_at, start = min(began_at, write.stored_at), write.seq + 1
                    last[write.subject] = write
                    if write.seq >= end:
                        return
        except LOST:
            if start == resumed_at:
                raise

    while start <= end:
        await stream.connection.persist(go_on)
    return last, began_at


@asynccontextmanager
async def _consumer(
    stream: Stream, pattern: str, start: int
) -> AsyncIterator[AsyncIterator[_Write]]:
    client = stream.connection.client
    config = {
        "filter_subject": pattern,
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": start,
        "ack_policy": "none",
        "headers_only": True,
        "mem_storage": True,
        "num_replicas": 1,
    }
    request = msgspec.json.encode({"stream_name": stream.name, "config": config})
    name = (await stream.ask(f"$JS.API.CONSUMER.CREATE.{stream.name}", request)).name
    arrived: asyncio.Queue[Msg] = asyncio.Queue()
    inbox = client.new_inbox()

    async def writes() -> AsyncGenerator[_Write]:
        for count in itertools.count():
            if count % _FETCH == 0:
                more = f"$JS.API.CONSUMER.MSG.NEXT.{stream.name}.{name}"
                await client.publish(more, b"%d" % _FETCH, reply=inbox)
            async with asyncio.timeout(ANSWER_PATIENCE):
                message = await arrived.get()
            if not message.reply or (about := message.metadata).sequence.consumer != count + 1:
                raise NoAnswerError("a listing was cut short")
            label = (message.headers or {}).get(HEADER, "")
            yield _Write(about.sequence.stream, about.timestamp.timestamp(), message.subject, label)

    subscription = await client.subscribe(inbox, cb=arrived.put)
    try:
        async with aclosing(writes()) as opened:
            yield opened
    finally:
        with suppress(*LOST):  # JetStream also removes a consumer that has been idle for a while.
            await subscription.unsubscribe()
            await client.publish(f"$JS.API.CONSUMER.DELETE.{stream.name}.{name}", reply=inbox)
