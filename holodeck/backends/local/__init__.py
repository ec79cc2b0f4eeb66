"""Models that run on this machine, with no key."""

from holodeck.backends.local.serving import DEFAULT_MODEL, serve

__all__ = ["DEFAULT_MODEL", "serve"]
