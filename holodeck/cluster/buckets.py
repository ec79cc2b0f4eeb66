"""Opens a bucket of JetStream's key-value store as the stream that it is.

A key is removed by its revision. That cannot touch a later value, and leaves no marker behind.
"""

from holodeck.store.nats import NatsStore
from holodeck.store.nats.stream import Stream


async def open_bucket(store: NatsStore, name: str, lifetime: float = 0) -> Stream:
    """Its keys are the subjects under `$KV.name`. Without a `lifetime` they never expire."""
    bucket = Stream(store.connection, f"KV_{name}")
    await bucket.ensure(
        store.replicas,
        subjects=[f"$KV.{name}.>"],
        max_msgs_per_subject=1,
        max_age=int(lifetime * 1e9),
        allow_rollup_hdrs=True,
    )
    return bucket
