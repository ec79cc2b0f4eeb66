"""The routes that tell how the server is: health, readiness, its agents, actors and tools."""

import logging
import time
from typing import Literal
from urllib.parse import quote

from blacksheep import Response
from msgspec import Struct

from holodeck import ForbiddenError
from transports.http.operations import Exchange, Operation, json_response, root_path

_LOADED_AT = time.monotonic()

logger = logging.getLogger(__name__)


class Health(Struct):
    status: Literal["healthy", "degraded", "unhealthy"]
    agent_name: str
    agent_ready: bool
    active_sessions: int
    uptime_seconds: float
    backend_ready: bool
    backend_diagnostics: list[str]


class AgentSummary(Struct, omit_defaults=True):
    """`path` precedes each of the agent's routes. With `remembers`, its team has a memory tool.

    With `has_operators`, a person may take a conversation over. The rest is from its `web` section.
    """

    name: str
    description: str
    path: str
    title: str | None = None
    colour: str | None = None
    starters: tuple[str, ...] = ()
    remembers: bool = False
    has_operators: bool = False


class AgentList(Struct):
    agents: list[AgentSummary]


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
    """Report the agent's health, or that of all agents together.

    Repeated backend crashes or a dead MCP server make it `degraded`. An admin is told the reason.
    """
    states = {name: runtime.health() for name, runtime in exchange.addressed.items()}
    counts = [runtime.stats() for runtime in exchange.addressed.values()]
    is_ready = all(state.ready for state in states.values())
    diagnostics = [
        f"{name}: {line}" if len(states) > 1 else line
        for name, state in states.items()
        for line in state.diagnostics
    ]
    if diagnostics and not exchange.may_inspect:
        logger.warning("A health check found: %s", " ".join(diagnostics))
        diagnostics = [
            "Something is wrong. The server's log has the cause, and an admin sees it here."
        ]
    body = Health(
        "unhealthy" if not is_ready else "degraded" if diagnostics else "healthy",
        exchange.runtime.agent.name,
        is_ready,
        sum(each.busy + each.idle for each in counts),
        round(time.monotonic() - _LOADED_AT, 3),
        all(state.backend_ready for state in states.values()),
        diagnostics,
    )
    return json_response(body, 200 if is_ready else 503)


async def ready(exchange: Exchange) -> Response:
    """Tell whether the server takes work."""
    is_ready = all(runtime.health().ready for runtime in exchange.addressed.values())
    return json_response(Readiness(is_ready), 200 if is_ready else 503)


async def stats(exchange: Exchange) -> Response:
    """Count this server's session actors, for an admin, an operator or on a keyless server."""
    if not exchange.may_see_stats:
        raise ForbiddenError("Only an admin or an operator may see how busy the server is.")
    now = exchange.runtime.stats()
    return json_response(Stats(now.busy, now.idle, now.max_sessions, now.waiting, now.restarts))


async def tools(exchange: Exchange) -> Response:
    """List the tools of the agent file that the caller has, if they are shown tools."""
    tools = exchange.runtime.agent.tools if "tools" in exchange.shown else ()
    listed = [Tool(tool.name, tool.type) for tool in tools if tool.is_for(exchange.caller.roles)]
    return json_response(Tools(listed, len(listed)))


async def list_agents(exchange: Exchange) -> Response:
    """List this server's agents.

    The first also answers the routes that name no agent.
    """
    root = root_path(exchange.request)
    listed = []
    for name, runtime in exchange.served.items():
        path, web = f"{root}/agent/{quote(name, safe='')}", runtime.agent.web
        about = runtime.agent.description
        team = (runtime.agent, *runtime.agent.team.values())
        remembers = any(tool.type == "memory" for member in team for tool in member.tools)
        looks = web.title, web.colour, web.starters
        has_operators = bool(runtime.agent.operators)
        listed.append(AgentSummary(name, about, path, *looks, remembers, has_operators))
    return json_response(AgentList(listed))


AGENTS = Operation("GET", "/agents", list_agents, replies={200: AgentList})
OPERATIONS = [
    Operation("GET", "/health", health, replies={200: Health, 503: Health}, needs_key=False),
    Operation("GET", "/health/agent", health, replies={200: Health, 503: Health}, needs_key=False),
    Operation("GET", "/ready", ready, replies={200: Readiness, 503: Readiness}, needs_key=False),
    Operation("GET", "/stats", stats, replies={200: Stats}),
    Operation("GET", "/tools", tools, replies={200: Tools}),
]
