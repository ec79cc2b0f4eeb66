"""Reaches an agent through its card, with the tool's own headers and at its own origin alone."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import httpx
from a2a.client import A2ACardResolver, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.types import AgentCard

from holodeck.tools.http_client import UNSENT, cause_of, new_client
from holodeck.tools.tool import ToolError

MAX_RESPONSE_BYTES = 32 << 20
_CARD_PATH = "/.well-known/agent-card.json"


def new_http_client() -> httpx.AsyncClient:
    http = new_client()
    # Unpacked, a response's size on the wire would bound nothing.
    http.headers.update({"user-agent": "holodeck", "accept-encoding": "identity"})
    http.event_hooks["response"].append(_bound)
    return http


class Connection:
    """One call's way to the agent. Each reads the card anew, since it may depend on the caller."""

    def __init__(self, http: httpx.AsyncClient, url: str, headers: dict[str, str]) -> None:
        self._http = http
        self._url = httpx.URL(url)
        self._headers = headers
        self.context = ClientCallContext(service_parameters=headers)

    async def open(self) -> Client:
        path = self._url.path if self._url.path.endswith(".json") else None
        address = self._url.copy_with(path=path or self._url.path.rstrip("/") + _CARD_PATH)
        resolver = A2ACardResolver(self._http, str(address), "")
        card = await resolver.get_agent_card(http_kwargs={"headers": self._headers})
        config = ClientConfig(
            httpx_client=self._http,
            polling=not card.capabilities.streaming,
            supported_protocol_bindings=["JSONRPC", "HTTP+JSON"],
        )
        try:
            return ClientFactory(config).create(self._at_our_origin(card))
        except (ValueError, httpx.InvalidURL):
            raise ToolError("its card offers no address for JSON-RPC or HTTP+JSON") from None

    def _at_our_origin(self, card: AgentCard) -> AgentCard:
        """A card must not lead the headers elsewhere, and behind a proxy it often has it wrong."""
        for interface in card.supported_interfaces:
            if interface.protocol_binding != "GRPC":
                path = self._url.join(interface.url).raw_path
                interface.url = str(self._url.copy_with(raw_path=path))
        return card


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind one of the SDK's errors."""
    cause = error.__cause__
    return cause.response.status_code if isinstance(cause, httpx.HTTPStatusError) else None


def is_unsent(error: BaseException) -> bool:
    return isinstance(error.__cause__, UNSENT)


def is_outage(error: BaseException) -> bool:
    return isinstance(error.__cause__, httpx.TransportError) or (status_of(error) or 0) >= 500


def reason(error: BaseException) -> str:
    """The SDK's own words for a status are a link to a manual, and leave out the server's."""
    cause = error.__cause__
    if isinstance(cause, httpx.HTTPStatusError):
        status = f"HTTP {cause.response.status_code} {cause.response.reason_phrase}".strip()
        with suppress(ValueError, KeyError, TypeError):
            return f"{status}: {str(cause.response.json()['detail'])[:500].rstrip('.')}"
        return status
    return cause_of(cause if isinstance(cause, httpx.TransportError) else error)


class _Bounded(httpx.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._stream:
            if (size := size + len(piece)) > MAX_RESPONSE_BYTES:
                raise ToolError(f"it sent more than {MAX_RESPONSE_BYTES >> 20} MB")
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _bound(response: httpx.Response) -> None:
    if response.headers.get("content-encoding", "identity") != "identity":
        raise ToolError("it sent a compressed response, which was not asked for")
    response.stream = _Bounded(response.stream)
