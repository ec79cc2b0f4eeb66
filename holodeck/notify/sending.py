"""Makes one request to one receiver, and says how it went."""

import asyncio
import hmac
import time
from base64 import b64encode
from typing import Any
from urllib.parse import urlencode

import httpx
import msgspec
from anyio import to_thread
from msgspec import Struct

from holodeck.config.notify import Receiver, public_url
from holodeck.config.schema import Agent
from holodeck.config.secrets import redact
from holodeck.notify import slack
from holodeck.notify.events import Event, Quotes, iso_time
from holodeck.tools import http_client

TIMEOUT = 15.0
_FOR_OPERATORS = ("feedback.given", "human.requested")
_MOST_READ = 4096


class Refusal(Struct, frozen=True):
    """Why a notification has not arrived."""

    error: str
    is_final: bool = False
    retry_after: float = 0.0


class Sender:
    def __init__(self) -> None:
        self._client: httpx.AsyncClient | None = None
        self._opening = asyncio.Lock()

    async def send(
        self, agent: Agent, receiver: Receiver, event: Event, quotes: Quotes
    ) -> Refusal | None:
        async with self._opening:
            client = self._client = self._client or await to_thread.run_sync(http_client.new_client)
        body, headers = _request(receiver, event, _data(agent, receiver, event, quotes))
        try:
            with http_client.silenced():
                async with (
                    asyncio.timeout(TIMEOUT),
                    client.stream("POST", receiver.address, content=body, headers=headers) as reply,
                ):
                    # A short body is read to its end, which lets the connection be used again.
                    await http_client.read_into(bytearray(), reply, _MOST_READ)
                    return _refusal(reply)
        except TimeoutError:
            return Refusal(f"It did not answer in {TIMEOUT:g} seconds.")
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            cause = redact(agent, http_client.cause_of(error))[:200]
            return Refusal(f"It could not be reached: {cause}.")

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()


def _data(agent: Agent, receiver: Receiver, event: Event, quotes: Quotes) -> dict[str, Any]:
    if not receiver.content:  # The file may have changed since the event.
        quotes = quotes.without_text()
    data: dict[str, Any] = event.data | msgspec.to_builtins(quotes)
    if base := public_url(agent.environment):
        page, place = "", _place(event)
        if event.type in _FOR_OPERATORS:
            names = {"owner": data["owner"], "session": data["session_id"]}
            page, place = "console", f"#conversations?{urlencode(names)}"
        data["link"] = f"{base}/{page}?{urlencode({'agent': agent.name})}{place}"
    return data


def _place(event: Event) -> str:
    """Only its owner can open a conversation, so an approver is led to the inbox."""
    if event.type == "approval.requested" and event.data["approvers"]:
        return "#inbox"
    has_conversation = event.data.get("run_id")
    return f"#{urlencode({'session': event.data['session_id']})}" if has_conversation else ""


def _request(
    receiver: Receiver, event: Event, data: dict[str, Any]
) -> tuple[bytes, dict[str, str]]:
    headers = {"content-type": "application/json", "user-agent": "HoloDeck"}
    if receiver.slack:
        return msgspec.json.encode(slack.message(event.type, data)), headers
    body = msgspec.json.encode({"type": event.type, "timestamp": iso_time(event.at), "data": data})
    now = str(int(time.time()))
    signature = hmac.digest(receiver.signing_key, f"{event.id}.{now}.".encode() + body, "sha256")
    return body, headers | {
        "webhook-id": event.id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }


def _refusal(reply: httpx.Response) -> Refusal | None:
    """The reply's body is not kept, since it may repeat what was sent."""
    if reply.is_success:
        return None
    status, wait = reply.status_code, reply.headers.get("retry-after", "")
    advice = " Redirects are not followed." if reply.is_redirect else ""
    seconds = float(wait) if wait.isascii() and wait.isdigit() else 0.0
    return Refusal(f"It answered {status}.{advice}", status == httpx.codes.GONE, seconds)
