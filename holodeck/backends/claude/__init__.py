"""The backend for `provider: anthropic`: one Claude Agent SDK subprocess for each live session."""

from holodeck.backends.claude.backend import Backend

__all__ = ["Backend"]
