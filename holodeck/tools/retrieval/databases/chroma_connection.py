"""Reaches a Chroma server through its own client, with deadlines and without its telemetry."""

import asyncio
import base64
import re
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import chromadb
from chromadb.api import ClientAPI
from chromadb.config import Settings
from chromadb.errors import ChromaError

from holodeck.messages.errors import ConfigError, StoreError
from holodeck.tools.threads import in_daemon_thread

T = TypeVar("T")

DIAL_PATIENCE, ANSWER_PATIENCE = 10.0, 30.0
_MOST_AT_ONCE = 5
"""Chroma Cloud has allowed no more reads of one collection."""
_FORM = (
    "Write the connection_string of chromadb as "
    "http[s]://[[USER]:SECRET@]HOST[:PORT][?tenant=NAME&database=NAME]."
)


class Connection:
    """It runs the blocking client in threads.

    The asynchronous one checks no certificate by default, and sends the first server's
    credentials to every other.
    """

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            host, port = parts.netloc.rpartition("@")[2], parts.port
        except ValueError:  # Its text may quote a secret.
            raise ConfigError(_FORM) from None
        places = dict(parse_qsl(parts.query))
        is_http = parts.scheme in ("http", "https") and parts.hostname
        if not is_http or "@" in parts.path or places.keys() - {"tenant", "database"}:
            raise ConfigError(_FORM)
        self.name = f"Chroma at {host}"
        self._options: dict[str, Any] = {
            "host": f"{parts.scheme}://{host}{parts.path}",
            "port": port or 0,  # Unused beside a whole URL, but it must be given.
            "headers": _credentials(unquote(parts.username or ""), unquote(parts.password or "")),
            **places,
        }
        self._client: ClientAPI | None = None
        self._slots = asyncio.Semaphore(_MOST_AT_ONCE)

    async def open(self) -> None:
        def dial() -> ClientAPI:
            # Or it would take its settings from a `.env` of the working directory.
            settings = Settings(  # type: ignore[call-arg]
                _env_file=None,
                anonymized_telemetry=False,
                chroma_otel_granularity=None,
                chroma_server_host=None,
                chroma_server_http_port=None,
            )
            return chromadb.HttpClient(**self._options, settings=settings)

        self._client = await self._within(DIAL_PATIENCE, dial)

    async def call(self, work: Callable[[ClientAPI], T]) -> T:
        if not (client := self._client):
            raise StoreError(f"The connection to {self.name} is closed.")
        return await self._within(ANSWER_PATIENCE, lambda: work(client))

    async def close(self) -> None:
        client: Any = self._client
        self._client = None
        if client:
            await in_daemon_thread(client.close)

    async def _within(self, seconds: float, work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(seconds), self._slots:
                return await in_daemon_thread(work)
        except TimeoutError:
            raise StoreError(f"{self.name} is out of reach (it does not answer).") from None
        except ChromaError as error:
            raise StoreError(f"{self.name} refuses: {_brief(error)}.") from None
        except Exception as error:  # The client raises bare `Exception`s.
            raise StoreError(
                f"{self.name} is out of reach, or is no Chroma server ({_brief(error)})."
            ) from None


def _credentials(user: str, secret: str) -> dict[str, str]:
    """A secret alone is a token, in both of the headers that servers and their proxies read."""
    if user and secret:
        return {"Authorization": f"Basic {base64.b64encode(f'{user}:{secret}'.encode()).decode()}"}
    if user or not re.fullmatch(r"[!-~]*", secret):
        raise ConfigError(_FORM)
    return {"Authorization": f"Bearer {secret}", "X-Chroma-Token": secret} if secret else {}


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
