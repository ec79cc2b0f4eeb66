"""Models that run on this machine, with no key."""

from holodeck.providers.local.serving import serve

__all__ = ["serve"]
