"""Streams one reply at a time from a model that speaks Chat Completions."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from urllib.parse import quote

import httpx2
import msgspec
import openai
from msgspec import Raw

from holodeck.config import Agent, redact
from holodeck.config.schema import Model
from holodeck.messages.errors import BrokenReplyError, ProviderUnavailableError
from holodeck.messages.values import FinishReason, Message
from holodeck.providers import chat_request, failures, openai_client
from holodeck.providers.chat_stream import ReplyReader, StreamError
from holodeck.providers.protocol import Client, Completion, OfferedTool, RawCall, StreamEvent

_HEADERS = {"Content-Type": "application/json", "Accept": "text/event-stream"}
_FINISH_REASONS: dict[str | None, FinishReason] = {"length": "length", "content_filter": "refusal"}


class StreamingClient(Client):
    def __init__(self, model: Model, agent: Agent) -> None:
        self._model, self._agent = model, agent
        self._client = openai_client.connect(model, agent)
        self._settings = chat_request.settings(model, agent)
        self._path = "/chat/completions"
        if isinstance(self._client, openai.AsyncAzureOpenAI):
            self._path = f"/deployments/{quote(model.name, safe='')}{self._path}"

    def encode(self, message: Message, context: str = "") -> Sequence[Raw]:
        return list(chat_request.past(message, context))

    async def stream(
        self, instructions: str, messages: Sequence[Raw], tools: Sequence[OfferedTool] = ()
    ) -> AsyncGenerator[StreamEvent, None]:
        system = {"role": "system", "content": instructions}
        body, reply = {**self._settings, "messages": [system, *messages]}, ReplyReader()
        if tools:
            body["tools"] = [chat_request.tool(tool) for tool in tools]
        name = self._model.provider
        try:
            async with asyncio.timeout(self._agent.execution.llm_timeout):
                response = await self._client.post(
                    self._path,
                    content=msgspec.json.encode(body),
                    cast_to=httpx2.Response,
                    options={"headers": _HEADERS},
                    stream=True,
                )
            try:
                async for data in response.aiter_bytes():
                    for text in reply.feed(data):
                        yield text
                for text in reply.finish():
                    yield text
            finally:
                await response.aclose()
        except (TimeoutError, httpx2.ReadTimeout):
            raise failures.silence(self._agent) from None
        except openai.APIStatusError as error:
            rejection = failures.RejectionError(error.status_code, error.body)
            raise rejection.error(self._model, self._agent) from None
        except openai.APIConnectionError as error:
            text = f"{name} cannot be reached at {self._client.base_url}: {error.__cause__}"
            raise ProviderUnavailableError(redact(self._agent, text)) from None
        except (httpx2.HTTPError, StreamError) as error:
            text = f"{name} failed in mid-reply: {error}"
            raise BrokenReplyError(redact(self._agent, text)) from None
        yield reply.usage
        calls = [RawCall(call.id, call.name, "".join(call.arguments)) for call in reply.calls]
        yield Completion(_FINISH_REASONS.get(reply.finish_reason, "stop"), calls)

    async def close(self) -> None:
        await self._client.close()
