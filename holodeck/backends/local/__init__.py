"""Models that run on this machine, with no key."""

from holodeck.backends.local.serving import serve

__all__ = ["serve"]
