"""Writes requests for OpenAI's Responses API. The provider stores nothing: we send it all back."""

from collections.abc import Iterator, Sequence

from msgspec import Raw

from holodeck.messages.values import Attachment, Message, ToolCall
from holodeck.providers.apis import base, schemas
from holodeck.providers.apis.base import Api, Json
from holodeck.providers.apis.responses_reader import GAP, Item, ResponsesReader
from holodeck.providers.protocol import OfferedTool

_FEWEST_OUTPUT_TOKENS = 16


class Responses(Api):
    answers_at_once = True
    schema_setting = "text.format"
    effort_setting = "reasoning.effort"

    def _chosen(self) -> Json:
        model, schema = self._model, self._agent.response_format
        return {
            "include": ["reasoning.encrypted_content"],
            "reasoning.summary": "auto",
            "temperature": model.temperature,
            "top_p": model.top_p,
            "max_output_tokens": model.max_tokens and max(model.max_tokens, _FEWEST_OUTPUT_TOKENS),
            "text.format": None
            if schema is None
            else {"type": "json_schema", **schemas.json_schema(schema)},
        }

    def _complete(self, body: Json, instructions: str, messages: Sequence[Raw]) -> ResponsesReader:
        body |= {"store": False, "instructions": instructions, "input": messages}
        return ResponsesReader(self._origin)

    def _tool(self, tool: OfferedTool) -> Json:
        # Left unsaid, `strict` is on, and every optional argument becomes a required one.
        return {"type": "function", **base.described(tool), "strict": False}

    def _user(self, text: str, images: Sequence[Attachment]) -> Json:
        parts: list[Json] = [
            {"type": "input_image", "image_url": base.data_url(image), "detail": "auto"}
            for image in images
        ]
        if parts and text:
            parts.append({"type": "input_text", "text": text})
        return {"role": "user", "content": parts or text}

    def _assistant(self, message: Message) -> Iterator[Json]:
        """Reasoning is refused unless the item that followed it follows it again, under its id."""
        text, calls = message.content, iter(message.tool_calls)
        items = self._signed(message, list[Item]) or []
        kinds = [item.type for item in items]
        if kinds.count("function_call") != len(message.tool_calls) or (
            bool(text) != ("message" in kinds)
        ):
            items = [Item("message"), *[Item("function_call")] * len(message.tool_calls)]
        last_message = next((item for item in reversed(items) if item.type == "message"), None)
        reasoning: list[Json] = []
        for item in items:
            if item.type == "reasoning":
                reasoning.append(_reasoning(item))
                continue
            if item.type == "function_call":
                yield from (*reasoning, _call(item, next(calls)))
            elif item.aside:
                yield from (*reasoning, _message(item, item.aside))
            elif said := text if item is last_message else text[: item.length]:
                yield from (*reasoning, _message(item, said.removeprefix(GAP)))
                text = text[len(said) :]
            reasoning = []

    def _result(self, call: ToolCall) -> Json:
        return {"type": "function_call_output", "call_id": call.id, "output": call.result}

    def _unsigned(self, items: list[Json]) -> Iterator[Json]:
        for item in items:
            if item.get("type") == "message":
                yield _message(Item("message", phase=item.get("phase")), item["content"][0]["text"])
            elif item.get("type") != "reasoning":
                yield {key: value for key, value in item.items() if key != "id"}


def _reasoning(item: Item) -> Json:
    given = {"id": item.id, "encrypted_content": item.encrypted_content, "content": item.content}
    present = {key: value for key, value in given.items() if value}
    return {"type": "reasoning", "summary": item.summary or [], **present}


def _call(item: Item, call: ToolCall) -> Json:
    named = {"id": item.id} if item.id else {}
    return {"type": "function_call", "call_id": call.id, **base.function_of(call), **named}


def _message(item: Item, text: str) -> Json:
    sent: Json = {"role": "assistant", "content": text}
    if item.id:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        sent |= {"type": "message", "id": item.id, "status": "completed", "content": content}
    return sent | ({"phase": item.phase} if item.phase else {})
