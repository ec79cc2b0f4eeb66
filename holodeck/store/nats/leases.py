"""The table of leases, as a bucket in which a session's key holds the name of its node."""

from typing import Self

from holodeck.store.nats.buckets import open_bucket
from holodeck.store.nats.connection import Connection
from holodeck.store.nats.stream import Stream, tokens
from holodeck.store.protocol import Key
from holodeck.store.shared import Lease

_BUCKET = "holodeck_leases"


class NatsLeases:
    """A lease's revision is the seq of its message."""

    def __init__(self, bucket: Stream) -> None:
        self._bucket = bucket

    @classmethod
    async def open(cls, connection: Connection, replicas: int) -> Self:
        return cls(await open_bucket(connection, _BUCKET, replicas))

    async def read(self, key: Key) -> Lease | None:
        stored = await self._bucket.last(_subject(key))
        return Lease(stored.data.decode(), stored.seq) if stored else None

    async def write(self, key: Key, node: str, expected_revision: int) -> int:
        return await self._bucket.publish(_subject(key), node.encode(), after=expected_revision)

    async def remove(self, key: Key, revision: int) -> None:
        await self._bucket.remove(revision)


def _subject(key: Key) -> str:
    return f"$KV.{_BUCKET}.{tokens(key)}"
