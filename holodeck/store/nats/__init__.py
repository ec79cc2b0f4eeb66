"""Journals in NATS JetStream. Nothing imports this until a `nats://` store is named."""

from holodeck.store.nats.journals import NatsStore

__all__ = ["NatsStore"]
