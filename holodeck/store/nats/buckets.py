"""Opens a bucket of JetStream's key-value store as the stream that it is.

A key is removed by its revision. That cannot touch a later value, and leaves no marker behind.
"""

from holodeck.store.nats.connection import Connection
from holodeck.store.nats.stream import Stream


async def open_bucket(
    connection: Connection, name: str, replicas: int, lifetime: float = 0
) -> Stream:
    """Its keys are the subjects under `$KV.name`. Without a `lifetime` they never expire."""
    bucket = Stream(connection, f"KV_{name}")
    await bucket.ensure(
        replicas,
        subjects=[f"$KV.{name}.>"],
        max_msgs_per_subject=1,
        max_age=int(lifetime * 1e9),
        allow_rollup_hdrs=True,
    )
    return bucket
