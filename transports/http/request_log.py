"""Logs one line for each request and, for debugging, the whole exchange without its secrets."""

import logging
import re
import time
from datetime import UTC, datetime

import msgspec

from holodeck import Agent
from holodeck.hosting import MASK, redact
from transports.http.auth.identity import api_keys
from transports.http.streams import Message, Receive, Send

MAX_DEBUG_BYTES = 1 << 20
_SECRET_HEADERS = (b"auth", b"cookie", b"key", b"token", b"secret")
_TOKEN = re.compile(r"(?<![\w-])(eyJ[\w-]++=*|visitor)\.[\w-]++=*\.[\w.=-]*", re.ASCII)
"""A JWT, or a visitor's."""

logger = logging.getLogger(__name__)


def log_request(scope: Message, status: int, began_at: float) -> None:
    # An open chat page asks for these every two seconds.
    is_poll = status == 200 and scope["path"].endswith("/stats")
    if logger.isEnabledFor(level := logging.DEBUG if is_poll else logging.INFO):
        line = {
            "timestamp": datetime.now(UTC),
            "session_id": scope.get("holodeck.session_id"),
            "method": scope["method"],
            "endpoint": scope["path"],
            "status": status,
            "latency_ms": round((time.perf_counter() - began_at) * 1000, 1),
        }
        logger.log(level, "%s", msgspec.json.encode(line).decode())


class Recording:
    """Stands between the server and the app. A body is logged whole, so no secret is cut in two."""

    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._request, self._response = bytearray(), bytearray()
        self._response_headers: list[tuple[bytes, bytes]] = []

    async def receive(self) -> Message:
        _keep(self._request, message := await self._receive())
        return message

    async def send(self, message: Message) -> None:
        self._response_headers += message.get("headers", ())
        _keep(self._response, message)
        await self._send(message)

    def log(self, agents: list[Agent]) -> None:
        def clean(data: bytes | bytearray) -> str:
            text = _TOKEN.sub(MASK, data.decode(errors="replace"))
            for agent in agents:
                text = redact(agent, text)
                for key in api_keys(agent.environment):
                    text = text.replace(key, MASK)
            return text[:MAX_DEBUG_BYTES]

        def part(headers: list[tuple[bytes, bytes]], body: bytearray) -> dict[str, object]:
            shown = {
                clean(name): MASK if any(w in name for w in _SECRET_HEADERS) else clean(value)
                for name, value in headers
            }
            # A body may hold an original in a form that cannot be searched, such as Base64.
            is_private = any(agent.redact for agent in agents)
            return {"headers": shown, "body": MASK if is_private else clean(body)}

        line = {
            "method": self._scope["method"],
            "endpoint": self._scope["path"],
            "query": clean(self._scope["query_string"]),
            "request": part(self._scope["headers"], self._request),
            "response": part(self._response_headers, self._response),
        }
        logger.debug("%s", msgspec.json.encode(line).decode())


def _keep(body: bytearray, message: Message) -> None:
    if len(body) < 2 * MAX_DEBUG_BYTES:
        body += message.get("body", b"")
