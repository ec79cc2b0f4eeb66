"""One streamed chat completion through the official client, with its errors translated.

The client keeps authentication, Azure's addressing and retries. The body goes in and comes out as
bytes, since its pydantic models would cost more than the rest of a turn.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterable, Mapping, Sequence
from typing import cast
from urllib.parse import quote

import httpx2
import msgspec
import openai
from msgspec import Raw

from holodeck.backends.semantic_kernel import request
from holodeck.backends.semantic_kernel.stream import ReplyReader, StreamError, reason
from holodeck.config import Agent, redact
from holodeck.config.schema import Model
from holodeck.messages.errors import BackendError, BackendSessionError, BackendTimeoutError
from holodeck.messages.values import ClientTool
from holodeck.tools.tool import Tool

_OVERFLOW = re.compile(
    r"context[_ ](length|size|window)|prompt is too long|too many tokens", re.IGNORECASE
)
_HEADERS = {"Content-Type": "application/json", "Accept": "text/event-stream"}


class ContextOverflowError(BackendSessionError):
    """The request is more than the model's context holds."""


class Completions:
    def __init__(
        self, client: openai.AsyncOpenAI, model: Model, agent: Agent, tools: Mapping[str, Tool]
    ) -> None:
        self.model = model
        banned = set(agent.openai.disallowed_tools)
        self.tools = {n: t for n, t in tools.items() if banned.isdisjoint({n, *t.aliases})}
        self.forbidden = banned | (tools.keys() - self.tools.keys())
        self._client = client
        self._agent = agent
        self._settings = request.settings(model, agent)
        self._system = request.encoded({"role": "system", "content": agent.instructions})
        self._offered = [request.tool(tool) for tool in self.tools.values()]
        self._path = "/chat/completions"
        if isinstance(client, openai.AsyncAzureOpenAI):
            self._path = f"/deployments/{quote(model.name, safe='')}{self._path}"

    async def stream(
        self, messages: Sequence[Raw], client_tools: Sequence[ClientTool], reply: ReplyReader
    ) -> AsyncGenerator[str, None]:
        """Yield the reply's text as it comes. The rest is in `reply` at the end."""
        body = {**self._settings, "messages": [self._system, *messages]}
        if tools := self._offered + [request.tool(tool) for tool in client_tools]:
            body["tools"] = tools
        try:
            # The client would retry a silence, each time waiting as long again.
            async with asyncio.timeout(self._agent.execution.llm_timeout):
                response = await self._client.post(
                    self._path,
                    content=msgspec.json.encode(body),
                    cast_to=httpx2.Response,
                    options={"headers": _HEADERS},
                    stream=True,
                )
            try:
                async for data in _body(response):
                    for text in reply.feed(data):
                        yield text
                for text in reply.finish():
                    yield text
            finally:
                await response.aclose()
        except (openai.OpenAIError, httpx2.HTTPError, StreamError, TimeoutError) as error:
            # The cause would carry the request, and the key with it.
            raise self._translated(error) from None

    def _translated(self, error: Exception) -> BackendError:
        name, retriable = self.model.provider, True
        match error:
            case TimeoutError() | httpx2.ReadTimeout():
                seconds = self._agent.execution.llm_timeout
                return BackendTimeoutError(f"The model was silent for {seconds:g} s.")
            case openai.APIStatusError(status_code=status):
                text = f"{name} answered {status}: {reason(error.body or error.message)}"
                retriable = status >= 500 or status in (408, 409, 429)
                retriable = retriable and error.code != "insufficient_quota"
                if error.code == "context_length_exceeded":
                    text += " (context length exceeded)"
            case openai.APIConnectionError():
                text = f"{name} cannot be reached at {self._client.base_url}: {error.__cause__}"
            case StreamError():
                text = f"{name} failed in mid-reply: {error}"
            case _:
                text = f"The connection to {name} broke in mid-reply: {error}"
        text = redact(self._agent, text)
        if _OVERFLOW.search(text):
            return ContextOverflowError(text)
        return BackendSessionError(text, retriable=retriable)


def _body(response: httpx2.Response) -> AsyncIterable[bytes]:
    """Only a compressed body needs `aiter_bytes`, whose layers cost more than parsing a chunk."""
    if "content-encoding" in response.headers or response.is_stream_consumed:
        return response.aiter_bytes()
    return cast(httpx2.AsyncByteStream, response.stream)
