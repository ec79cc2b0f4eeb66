"""Lists journals from their labels alone, so that there is no index to fall out of step.

A stream is in order of writing, but can only be read forwards. A page is found by reading ever
longer stretches back from the end, until what is left must be older than the whole page.
"""

import asyncio
import heapq
import itertools
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import NamedTuple

import msgspec
from nats.aio.msg import Msg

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


async def latest(
    stream: Stream, pattern: str, limit: int, before: tuple[float, str] | None
) -> list[Entry]:
    page: list[Entry] = []
    seen: set[str] = set()
    end = await _last_seq(stream, pattern)
    length = end if limit == ALL else _FIRST_STRETCH  # Each stretch costs a consumer.
    while end > 0:
        start = max(1, end - length + 1)
        labels, began_at = await _read(stream, pattern, start, end)
        found = _entries({s: label for s, label in labels.items() if s not in seen})
        seen.update(labels)
        wanted = [entry for entry in found if before is None or _rank(entry) < before]
        page = heapq.nlargest(limit, page + wanted, key=_rank)
        if len(page) == limit and page[-1].updated_at > began_at + _CLOCK_SKEW:
            break
        end, length = start - 1, length * 2
    return page


async def everything(stream: Stream, pattern: str) -> list[Entry]:
    end = await _last_seq(stream, pattern)
    return _entries((await _read(stream, pattern, 1, end))[0]) if end else []


def _rank(entry: Entry) -> tuple[float, str]:
    return entry.updated_at, entry.key.id


def _entries(labels: dict[str, str]) -> list[Entry]:
    return [
        Entry(key_of(subject), label.title, label.created_at, label.updated_at)
        for subject, text in labels.items()
        if not (label := label_of(text)).deleted
    ]


async def _last_seq(stream: Stream, pattern: str) -> int:
    return last.seq if (last := await stream.last(pattern)) else 0


async def _read(stream: Stream, pattern: str, start: int, end: int) -> tuple[dict[str, str], float]:
    """Each subject's last label in the stretch, and a time that no earlier write is later than.

    Some message is always at or past `end`, since only a later tombstone removes one.
    """
    labels: dict[str, str] = {}
    began_at = float("inf")

    async def go_on() -> None:
        """Read until the end, or until the consumer fails after it has got somewhere."""
        nonlocal start, began_at
        resumed_at = start
        try:
            async with _consumer(stream, pattern, start) as writes:
                async for write in writes:
                    began_at, start = min(began_at, write.stored_at), write.seq + 1
                    labels[write.subject] = write.label
                    if write.seq >= end:
                        return
        except LOST:
            if start == resumed_at:
                raise

    while start <= end:
        await stream.connection.persist(go_on)
    return labels, began_at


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
