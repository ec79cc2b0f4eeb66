"""The parts of a chat completion request. Messages are encoded once, and sent many times."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from holodeck.config import Agent
from holodeck.config.schema import Model
from holodeck.messages.values import Attachment, Message, ToolCall
from holodeck.providers.openai_client import AZURE_API_VERSION
from holodeck.providers.prompt import user_text
from holodeck.providers.protocol import OfferedTool

_REASONING_MODEL = re.compile(r"(.*/)?(o[134]|gpt-5)(\b|_)", re.IGNORECASE)
_NOT_IN_STRICT_MODE = frozenset(
    {"allOf", "oneOf", "not", "if", "patternProperties", "propertyNames", "dependentRequired"}
    | {"dependentSchemas", "minProperties", "maxProperties", "uniqueItems", "contains", "default"}
)


def encoded(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))


def settings(model: Model, agent: Agent) -> dict[str, Any]:
    """Only what the user gave, under the names that this provider takes."""
    reasons = _REASONING_MODEL.match(model.name)
    chosen = {
        "model": model.name,
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": None if reasons else model.temperature,
        "top_p": None if reasons else model.top_p,
        _token_limit_name(model): model.max_tokens,
        "reasoning_effort": agent.openai.effort,
        "response_format": _response_format(agent.response_format),
    }
    return {name: value for name, value in chosen.items() if value is not None}


def tool(offered: OfferedTool) -> Raw:
    function = {
        "name": offered.name,
        "description": offered.description,
        "parameters": offered.parameters,
    }
    return encoded({"type": "function", "function": function})


def user(text: str, files: Sequence[Attachment], context: str = "") -> Raw:
    text = user_text(text, files, context)
    parts: list[dict[str, Any]] = [
        {"type": "image_url", "image_url": {"url": _data_url(file.mime_type, file.image)}}
        for file in files
        if file.image is not None
    ]
    if parts and text:
        parts.append({"type": "text", "text": text})
    return encoded({"role": "user", "content": parts or text})


def assistant(text: str, calls: Iterable[ToolCall] = ()) -> Raw:
    made = [
        {
            "id": call.id,
            "type": "function",
            "function": {
                # A name that the model made up must not get every later request refused.
                "name": re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64],
                "arguments": msgspec.json.encode(call.arguments).decode(),
            },
        }
        for call in calls
    ]
    return encoded({"role": "assistant", "content": text} | ({"tool_calls": made} if made else {}))


def result(call_id: str, content: str) -> Raw:
    return encoded({"role": "tool", "tool_call_id": call_id, "content": content})


def past(message: Message, context: str) -> Iterator[Raw]:
    if message.role == "user":
        yield user(message.content, message.files, context)
    else:
        yield assistant(message.content, message.tool_calls)
        yield from (result(c.id, c.result) for c in message.tool_calls if c.result is not None)


def _data_url(mime_type: str, data: bytes) -> str:
    return f"data:{mime_type};base64,{b64encode(data).decode()}"


def _token_limit_name(model: Model) -> str:
    """Reasoning models refuse the old name; Ollama and older Azure versions know no other."""
    recent_azure = (model.api_version or AZURE_API_VERSION) >= "2024-09"
    if model.provider == "openai" or (model.provider == "azure_openai" and recent_azure):
        return "max_completion_tokens"
    return "max_tokens"


def _response_format(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    if schema is None:
        return None
    strict = schema.get("type") == "object" and _fits_strict_mode(schema)
    described = {"name": "response", "schema": schema, "strict": strict}
    return {"type": "json_schema", "json_schema": described}


def _fits_strict_mode(schema: object) -> bool:
    """Strict mode wants every value typed, every object closed and every property required."""
    if not isinstance(schema, dict) or not _NOT_IN_STRICT_MODE.isdisjoint(schema):
        return False
    if {"type", "$ref", "anyOf"}.isdisjoint(schema):
        return False
    kinds, properties = schema.get("type", ""), schema.get("properties", {})
    if "object" in kinds and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(properties)
    ):
        return False
    nested = [
        *properties.values(),
        *schema.get("anyOf", ()),
        *schema.get("$defs", {}).values(),
        *schema.get("definitions", {}).values(),
        *([schema.get("items")] if "array" in kinds else []),
    ]
    return all(map(_fits_strict_mode, nested))
