"""The store's protocol on a JetStream stream."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from secrets import token_urlsafe
from typing import Self

from anyio import to_thread
from msgspec.structs import replace

from holodeck.messages.errors import StoreError
from holodeck.store.nats import listing, settings
from holodeck.store.nats.connection import Connection
from holodeck.store.nats.layout import BATCHES, LINKS, PARTS, STREAM, Label, label_in
from holodeck.store.nats.stream import Message, Stream, token, tokens
from holodeck.store.protocol import Batch, ConflictError, Entry, Key, Stored

OLDEST_FOR_REPLICAS = (2, 10, 27)
_REMEMBERED_HEADS = 4096
_MAX_TITLE = 1000

log = logging.getLogger(__name__)


class _MissingError(Exception):
    """A label points at a message that is gone, or is not the one that it was written after."""


class NatsStore:
    def __init__(self, stream: Stream, replicas: int) -> None:
        self.connection = stream.connection
        self.replicas = replicas
        self._stream = stream
        self._heads: OrderedDict[Key, tuple[int, Label]] = OrderedDict()
        """The last label seen of recent journals, which saves an append a read."""

    @classmethod
    async def open(cls, url: str, environment: Mapping[str, str]) -> Self:
        wanted = await to_thread.run_sync(settings.read, url, environment)
        stream = Stream(await Connection.open(wanted), STREAM)
        try:
            replicas = await stream.ensure(wanted.replicas, subjects=[f"{BATCHES}.>", f"{PARTS}.>"])
        except BaseException:
            await stream.connection.close()
            raise
        if wanted.replicas not in (None, replicas):
            log.warning(
                "`replicas` applies only to a new store: the stream %s keeps its %d.",
                STREAM,
                replicas,
            )
        version = stream.connection.client.connected_server_version
        if replicas > 1 and (version.major, version.minor, version.patch) < OLDEST_FOR_REPLICAS:
            log.warning(
                "NATS %d.%d.%d can let replicas drift apart when a server is killed, which "
                "damages conversations. Run %d.%d.%d or later.",
                *(version.major, version.minor, version.patch, *OLDEST_FOR_REPLICAS),
            )
        return cls(stream, replicas)

    async def append(self, key: Key, expected_seq: int, batch: Batch) -> int:
        label = Label(token_urlsafe(9), False, batch.title[:_MAX_TITLE], batch.at, batch.at)
        if expected_seq and not (previous := await self._label_at(key, expected_seq)).deleted:
            earlier = (*previous.earlier, expected_seq)[-LINKS:]
            label = replace(label, created_at=previous.created_at, earlier=earlier)
        if len(batch.body) <= (size := self.connection.piece_size):
            return await self._write(key, expected_seq, label, batch.body)
        parts = [
            await self._stream.publish(f"{PARTS}.{tokens(key)}", batch.body[start : start + size])
            for start in range(0, len(batch.body), size)
        ]
        try:
            return await self._write(key, expected_seq, replace(label, parts=tuple(parts)), b"")
        except ConflictError:
            for seq in parts:
                await self._stream.remove(seq, overwrite=True)
            raise

    async def load(self, key: Key) -> Stored:
        while head := await self._stream.last(_subject(key)):
            try:
                return Stored(head.seq, await self._bodies(key, head))
            except _MissingError:
                # Either it was deleted meanwhile, or a limit on the stream has cut it short.
                if await self.seq(key) == head.seq:
                    raise StoreError(
                        f"The stored conversation {key.id!r} is damaged: the stream {STREAM} has "
                        "lost some of its messages.",
                        retriable=False,
                    ) from None
        return Stored()

    async def seq(self, key: Key) -> int:
        return head.seq if (head := await self._stream.last(_subject(key))) else 0

    async def delete(self, key: Key) -> None:
        tombstone = 0
        while not tombstone and (seq := await self.seq(key)):
            with suppress(ConflictError):
                tombstone = await self._write(key, seq, Label(token_urlsafe(9), deleted=True), b"")
        # One by one, since a purge would leave the text on the disk.
        for subject in (_subject(key), f"{PARTS}.{tokens(key)}"):
            old = await self._stream.last(subject) and await self._stream.next(subject, 0)
            while old and old.seq < tombstone:
                await self._stream.remove(old.seq, overwrite=True)
                old = await self._stream.next(subject, old.seq)

    async def sessions(
        self, agent: str, owner: str, limit: int, before: tuple[float, str] | None = None
    ) -> list[Entry]:
        pattern = f"{BATCHES}.{token(agent)}.{token(owner)}.session.*"
        return await listing.latest(self._stream, pattern, limit, before)

    async def entries(self, agent: str) -> list[Entry]:
        return await listing.everything(self._stream, f"{BATCHES}.{token(agent)}.>")

    def outage(self) -> str | None:
        return self.connection.outage()

    async def close(self) -> None:
        await self.connection.close()

    async def _write(self, key: Key, after: int, label: Label, body: bytes) -> int:
        subject = _subject(key)
        for _ in range(10):
            seq = await self._stream.publish(subject, body, after=after, headers=label.headers())
            if not seq and (winner := await self._stream.next(subject, after)):
                if label_in(winner.hdrs).write_id != label.write_id:
                    raise ConflictError
                seq = winner.seq
            if seq:
                self._remember(key, seq, label)
                return seq
            # Refused, yet nobody else has written: a new leader is still catching up.
            await asyncio.sleep(0.2)
        raise StoreError(f"The stream {STREAM} has lost the last write to {key.id!r}.")

    async def _label_at(self, key: Key, seq: int) -> Label:
        if (known := self._heads.get(key)) and known[0] == seq:
            return known[1]
        if (head := await self._stream.last(_subject(key))) and head.seq == seq:
            return label_in(head.hdrs)
        raise ConflictError

    def _remember(self, key: Key, seq: int, label: Label) -> None:
        self._heads[key] = seq, label
        self._heads.move_to_end(key)
        if len(self._heads) > _REMEMBERED_HEADS:
            self._heads.popitem(last=False)

    async def _bodies(self, key: Key, head: Message) -> list[bytes]:
        label = label_in(head.hdrs)
        self._remember(key, head.seq, label)
        if label.deleted:
            return []
        newest_first = [(head, label)]
        while earlier := newest_first[-1][1].earlier:
            for message in await self._fetch(head.subject, earlier[::-1]):
                newer, newer_label = newest_first[-1]
                if newer_label.earlier[-1:] != (message.seq,) or message.seq >= newer.seq:
                    raise _MissingError
                newest_first.append((message, label_in(message.hdrs)))
        parts = f"{PARTS}.{tokens(key)}"
        return [
            b"".join(part.data for part in await self._fetch(parts, label.parts)) or message.data
            for message, label in reversed(newest_first)
        ]

    async def _fetch(self, subject: str, seqs: Sequence[int]) -> list[Message]:
        """Where a stream's replicas have drifted apart, a seq may name someone else's message."""
        messages = []
        for start in range(0, len(seqs), LINKS):
            for found in await asyncio.gather(*map(self._stream.get, seqs[start : start + LINKS])):
                if not found or found.subject != subject:
                    raise _MissingError
                messages.append(found)
        return messages


def _subject(key: Key) -> str:
    return f"{BATCHES}.{tokens(key)}"
