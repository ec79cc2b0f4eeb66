"""Silences HTTP and MCP libraries while they work for a tool.

They log URLs, messages and tracebacks, secrets and all. A program that embeds us keeps the logs of
its own connections.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_silenced = ContextVar("silenced", default=False)
_LOGGERS = (
    *("httpx", "httpcore.http11", "httpcore.http2"),
    *("mcp.client.stdio", "mcp.client.sse", "mcp.client.streamable_http"),
    "mcp.client.auth.oauth2",
    "a2a.client.card_resolver",
    "root",  # The `mcp` package quotes a message that it cannot read there.
)
for _name in _LOGGERS:
    logging.getLogger(_name).addFilter(lambda _: not _silenced.get())


@contextmanager
def silenced() -> Iterator[None]:
    """Holds for this task, and for those that it starts meanwhile."""
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)
