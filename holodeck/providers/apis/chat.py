"""Writes requests for Chat Completions, which nearly every compatible server speaks."""

import hashlib
import logging
from collections.abc import Iterator, Sequence

from msgspec import Raw

from holodeck.messages.values import Attachment, Message, ToolCall
from holodeck.providers.apis import base, schemas
from holodeck.providers.apis.base import Api, Json, Request
from holodeck.providers.apis.chat_reader import ChatReader, Echo
from holodeck.providers.apis.think_tags import with_thought
from holodeck.providers.failures import RejectionError

# Servers disagree on the name, and a request with no limit at all could be dear.
_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_NO_ANSWER = base.encoded({"role": "assistant", "content": "(No answer was given.)"})

logger = logging.getLogger(__name__)


class ChatCompletions(Api):
    schema_setting = "response_format"
    effort_setting = "reasoning_effort"
    echoed = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")

    def adapt(self, rejection: RejectionError, request: Request) -> bool:
        if rejection.wants_responses_api:
            return self._stop_reasoning(request)
        refused = rejection.refused(request.settings)
        if refused in _OTHER_NAME and (other := _OTHER_NAME[refused]) not in self._left_out:
            self._left_out.add(refused)
            self._settings[other] = request.settings[refused]
            return True
        return super().adapt(rejection, request)

    def _stop_reasoning(self, request: Request) -> bool:
        """OpenAI's newer models take tools here only if they do not reason."""
        if request.settings.get("reasoning_effort") == "none":
            return False
        if "reasoning_effort" in self._left_out:
            return False
        if self._effort.level != "none":
            self._effort.switch_off()
            logger.warning(
                "%s cannot both reason and call tools on Chat Completions, so its reasoning is off "
                "from now on. Set model.api to responses to have both.",
                self._model.name,
            )
        return True

    def _chosen(self) -> Json:
        schema = self._agent.response_format
        return {
            "stream_options": {"include_usage": True},
            "temperature": self._model.temperature,
            "top_p": self._model.top_p,
            self._quirks.length_setting: self._model.max_tokens,
            "response_format": None
            if schema is None
            else {"type": "json_schema", "json_schema": schemas.json_schema(schema)},
        }

    def _complete(self, body: Json, instructions: str, messages: Sequence[Raw]) -> ChatReader:
        if self._quirks.answers_every_result:
            messages = list(_with_answers(messages))
        body["messages"] = [{"role": "system", "content": instructions}, *messages]
        return ChatReader(self._origin)

    def _user(self, text: str, images: Sequence[Attachment]) -> Json:
        parts: list[Json] = [
            {"type": "image_url", "image_url": {"url": base.data_url(image)}} for image in images
        ]
        if parts and text:
            parts.append({"type": "text", "text": text})
        return {"role": "user", "content": parts or text}

    def _assistant(self, message: Message) -> Iterator[Json]:
        sent: Json = {"role": "assistant", "content": message.content}
        echo = self._signed(message, Echo) or Echo()
        calls = [
            {"id": self._id_of(call), "type": "function", "function": base.function_of(call)}
            for call in message.tool_calls
        ]
        if calls:
            sent |= {"tool_calls": calls, **self._quirks.unsigned_message}
            calls[0] |= self._quirks.unsigned_call
        for call, extra in zip(calls, echo.calls, strict=False):
            call |= {"extra_content": extra} if extra else {}
        yield sent | echo.fields | _reasoning(echo, message)

    def _result(self, call: ToolCall) -> Json:
        return {"role": "tool", "tool_call_id": self._id_of(call), "content": call.result}

    def _unsigned(self, items: list[Json]) -> Iterator[Json]:
        for item in items:
            kept = {key: value for key, value in item.items() if key not in self.echoed}
            if "tool_calls" in item:
                first, *others = (
                    {key: value for key, value in call.items() if key != "extra_content"}
                    for call in item["tool_calls"]
                )
                kept["tool_calls"] = [first | self._quirks.unsigned_call, *others]
            yield kept

    def _id_of(self, call: ToolCall) -> str:
        length = self._quirks.call_id_length
        if not length or (len(call.id) == length and call.id.isalnum()):
            return call.id
        return hashlib.sha256(call.id.encode()).hexdigest()[:length]


def _reasoning(echo: Echo, message: Message) -> Json:
    """The message's reasoning, in the place that it came in."""
    if echo.place == "content":
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": message.reasoning}]}
        answer = [{"type": "text", "text": message.content}] if message.content else []
        return {"content": [thought | echo.part, *answer]}
    if echo.place.startswith("<"):
        # Chat templates drop the thoughts of a finished answer, or the context fills with them.
        text = with_thought(echo.place, message.reasoning, message.content)
        return {"content": text} if message.tool_calls else {}
    return {echo.place: message.reasoning} if echo.place else {}


def _with_answers(messages: Sequence[Raw]) -> Iterator[Raw]:
    """A turn that failed after a tool had run ends in that tool's result."""
    after_result = False
    for message in messages:
        start = bytes(memoryview(message)[:14])
        if after_result and start == b'{"role":"user"':
            yield _NO_ANSWER
        after_result = start == b'{"role":"tool"'
        yield message
