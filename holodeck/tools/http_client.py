"""The HTTP client with which tools reach other servers, and the silence of its logs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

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


def new_client() -> httpx.AsyncClient:
    """A client for all of an agent's users. It reads its certificates, which blocks."""
    return httpx.AsyncClient(
        timeout=None,  # noqa: S113 (Each call has one deadline for all of it.)
        # One user's call must not carry a cookie from another's.
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        # A request on a connection that the server is just closing would have an unknown outcome.
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=1),
    )


def origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


@contextmanager
def silenced() -> Iterator[None]:
    """Keeps the HTTP and MCP libraries from logging, in this task and in those that it starts.

    They log URLs, messages and tracebacks, secrets and all. A program that embeds us keeps the logs
    of its own connections.
    """
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)
