"""The store on NATS JetStream. Nothing imports this until a `nats://` store is named."""

from holodeck.store.nats.store import NatsStore

__all__ = ["NatsStore"]
