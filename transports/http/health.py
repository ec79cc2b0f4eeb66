"""The routes that tell how the server is: health, readiness, its actors and its tools."""

import re
import time
from typing import Literal

from blacksheep import Response
from msgspec import Struct

from transports.http.operations import Exchange, Operation, json_response

_LOADED_AT = time.monotonic()
# A folder's name may hold spaces, so a path runs on to the last separator in its clause.
_PATH = re.compile(r"(?<![\w:/\\])(?:[A-Za-z]:|~|\.\.?)?[/\\](?:[^\n:;'\"()]*[/\\])?[^\s:;,'\"()]+")


class Health(Struct):
    status: Literal["healthy", "degraded", "unhealthy"]
    agent_name: str
    agent_ready: bool
    active_sessions: int
    uptime_seconds: float
    backend_ready: bool
    backend_diagnostics: list[str]


class Readiness(Struct):
    ready: bool


class Stats(Struct):
    """This server's session actors, as counts."""

    busy: int
    idle: int
    max_sessions: int
    waiting: int
    restarts: int


class Tool(Struct):
    name: str
    type: str


class Tools(Struct):
    tools: list[Tool]
    total: int


async def health(exchange: Exchange) -> Response:
    """Report the agent's health.

    Repeated backend crashes or a dead MCP server make it `degraded`, with the reason.
    """
    runtime = exchange.runtime
    state, counts = runtime.health(), runtime.stats()
    body = Health(
        "unhealthy" if not state.ready else "degraded" if state.diagnostics else "healthy",
        runtime.agent.name,
        state.ready,
        counts.busy + counts.idle,
        round(time.monotonic() - _LOADED_AT, 3),
        state.backend_ready,
        [_PATH.sub("[path]", line) for line in state.diagnostics],  # Anybody may read these.
    )
    return json_response(body, 200 if state.ready else 503)


async def ready(exchange: Exchange) -> Response:
    """Tell whether the server takes work."""
    is_ready = exchange.runtime.health().ready
    return json_response(Readiness(is_ready), 200 if is_ready else 503)


async def stats(exchange: Exchange) -> Response:
    """Count this server's session actors."""
    now = exchange.runtime.stats()
    return json_response(Stats(now.busy, now.idle, now.max_sessions, now.waiting, now.restarts))


async def tools(exchange: Exchange) -> Response:
    """List the tools of the agent file."""
    listed = [Tool(tool.name, tool.type) for tool in exchange.runtime.agent.tools]
    return json_response(Tools(listed, len(listed)))


OPERATIONS = [
    Operation("GET", "/health", health, replies={200: Health, 503: Health}, needs_key=False),
    Operation("GET", "/health/agent", health, replies={200: Health, 503: Health}, needs_key=False),
    Operation("GET", "/ready", ready, replies={200: Readiness, 503: Readiness}, needs_key=False),
    Operation("GET", "/stats", stats, replies={200: Stats}),
    Operation("GET", "/tools", tools, replies={200: Tools}),
]
