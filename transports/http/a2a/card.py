"""The agent card, by which clients find an agent."""

from importlib.metadata import version
from typing import Any

from blacksheep import Response

from transports.http.a2a import wire
from transports.http.operations import Exchange, forwarded, json_response

_VERSION = version("holodeck-runtime")
_INPUT_MODES = [
    *("text/plain", "application/json", "text/markdown", "text/csv", "application/pdf"),
    *("image/png", "image/jpeg", "image/gif", "image/webp"),
]
_BEARER = {
    "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
    "securityRequirements": [{"schemes": {"bearer": {}}}],
}


def card_response(exchange: Exchange, *, secured: bool) -> Response:
    """Anybody may read it, so it names neither tools nor model."""
    agent = exchange.runtime.agent
    about = {"name": agent.name, "description": agent.description or f"The agent {agent.name}."}
    url = f"{_origin(exchange)}{exchange.base_path}/a2a"
    card: dict[str, Any] = about | {
        "version": _VERSION,
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": wire.VERSION}
        ],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": _INPUT_MODES,
        "defaultOutputModes": ["text/plain", *(["application/json"] * bool(agent.response_format))],
        "skills": [about | {"id": agent.name, "tags": [agent.name]}],
    }
    return json_response(card | (_BEARER if secured else {}))


def _origin(exchange: Exchange) -> str:
    """The server as this client knows it. The card is never cached, so it misleads no other."""
    request = exchange.request
    scheme = forwarded(request, b"proto") or request.scope.get("scheme", "http")
    return f"{scheme}://{forwarded(request, b'host') or exchange.header(b'host') or 'localhost'}"
