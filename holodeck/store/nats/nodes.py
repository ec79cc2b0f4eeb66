"""The table of nodes, as a bucket whose keys expire."""

from typing import Self

from holodeck.store.heartbeats import LIFETIME
from holodeck.store.nats.buckets import open_bucket
from holodeck.store.nats.connection import Connection
from holodeck.store.nats.stream import FORMAT, Stream, token

_BUCKET = "holodeck_nodes"
_HEARTBEAT = b"%d" % FORMAT


class NatsNodes:
    """A node's key holds the format that the node writes."""

    def __init__(self, bucket: Stream, agent: str) -> None:
        self._bucket = bucket
        self._prefix = f"$KV.{_BUCKET}.{token(agent) or '_'}"

    @classmethod
    async def open(cls, connection: Connection, replicas: int, agent: str) -> Self:
        return cls(await open_bucket(connection, _BUCKET, replicas, LIFETIME), agent)

    async def renew(self, node: str) -> None:
        await self._bucket.publish(f"{self._prefix}.{node}", _HEARTBEAT)

    async def remove(self, node: str) -> None:
        # A cancel may have hidden the revision of a heartbeat that was on its way.
        if last := await self._bucket.last(f"{self._prefix}.{node}"):
            await self._bucket.remove(last.seq)

    async def has(self, node: str) -> bool:
        return bool(await self._bucket.last(f"{self._prefix}.{node}"))

    async def names(self) -> list[str]:
        subjects = await self._bucket.subjects(f"{self._prefix}.*")
        return [subject.rpartition(".")[2] for subject in subjects]

    async def has_older_nodes(self) -> bool:
        """Whether any node, of any agent, runs a version that writes an earlier format."""
        for subject in await self._bucket.subjects(f"$KV.{_BUCKET}.>"):
            if (last := await self._bucket.last(subject)) and last.data != _HEARTBEAT:
                return True
        return False
