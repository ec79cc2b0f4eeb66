"""The agent card, by which clients find an agent."""

import hashlib
from importlib.metadata import version
from typing import Any

import msgspec
from blacksheep import Content, Response

from holodeck import Agent
from transports.http.a2a import wire
from transports.http.operations import Exchange

_VERSION = version("holodeck-runtime")
_INPUT_MODES = [
    *("text/plain", "application/json", "text/markdown", "text/csv", "application/pdf"),
    *("image/png", "image/jpeg", "image/gif", "image/webp"),
]
_CACHING = b"private, max-age=300"
"""The address in the card follows the request's headers, so a shared cache must not keep it."""
_BEARER = {
    "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
    "securityRequirements": [{"schemes": {"bearer": {}}}],
}


def card_response(exchange: Exchange, *, secured: bool) -> Response:
    """Anybody may read it, so it names neither tools nor model."""
    agent = exchange.runtime.agent
    about = {"name": agent.name, "description": agent.description or f"The agent {agent.name}."}
    url = f"{exchange.base_url}/a2a"
    card: dict[str, Any] = about | {
        "version": _VERSION,
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": wire.VERSION}
        ],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": _INPUT_MODES,
        "defaultOutputModes": output_modes(agent),
        "skills": [about | {"id": agent.name, "tags": [agent.name]}],
    }
    body = msgspec.json.encode(card | (_BEARER if secured else {}))
    tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    headers = [(b"cache-control", _CACHING), (b"etag", tag.encode())]
    if tag in (held := exchange.header(b"if-none-match") or "") or held == "*":
        return Response(304, headers)
    return Response(200, headers, Content(b"application/json", body))


def output_modes(agent: Agent) -> list[str]:
    gives_values = agent.response_format or agent.workflow
    return ["text/plain", "application/json"] if gives_values else ["text/plain"]
