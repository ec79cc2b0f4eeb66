"""What Anthropic's Messages API refuses, beyond what the types of its SDK say."""

import base64
import io
import re

from tests.support.wire import ObjectionError, blocks_of, schema_flaw

SIGNED = {}
"""The thinking that each signature was given for."""

_RETIRED = re.compile(r"claude-(instant|[23]|sonnet-4-(0|5|2025)|opus-4-(0|1|2025))")
_ADAPTIVE_ONLY = re.compile(r"claude-(opus-4-[7-9]|[a-z]+-[5-9])")
_NO_EFFORT = re.compile(r"claude-haiku-4")
_LARGEST_IMAGE = 5 * 1024 * 1024
"""Of its base64 text."""


def check(body):
    if _RETIRED.match(body["model"]):
        raise ObjectionError(f"model: {body['model']}", code="not_found_error", status=404)
    _check_settings(body)
    _check_tools(body.get("tools", ()))
    messages = [message for message in body["messages"] if message["role"] != "system"]
    _refuse(not messages or messages[-1]["role"] != "user", "messages: must end with a user's.")
    _check_calls(messages)
    blocks = []
    for message in messages:
        _refuse(not message["content"], "messages: all messages must have non-empty content.")
        for block in blocks_of(message["content"]):
            blocks += [block, *blocks_of(block.get("content"))]
    images = [block["source"] for block in blocks if block["type"] == "image"]
    for source in images:
        _check_image(source, longest_side=2000 if len(images) > 20 else 8000)
    for block in blocks:
        _check_block(block)


def _check_settings(body):
    thinking = body.get("thinking", {})
    budgeted = thinking.get("type") == "enabled"
    if _ADAPTIVE_ONLY.match(body["model"]):
        for name in ("temperature", "top_p"):
            _refuse(name in body, f"`{name}` is deprecated for this model.")
        _refuse(
            budgeted,
            '"thinking.type.enabled" is not supported for this model. '
            'Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.',
        )
    _refuse(
        "temperature" in body and "top_p" in body,
        "`temperature` and `top_p` cannot both be specified for this model. Please use only one.",
    )
    _refuse(
        budgeted and not 1024 <= thinking["budget_tokens"] < body["max_tokens"],
        "`thinking.budget_tokens` must be at least 1024, and less than `max_tokens`.",
    )
    effort = body.get("output_config", {}).get("effort")
    _refuse(
        re.match(r"claude-[a-z]+-[5-9]", body["model"])
        and thinking.get("type") == "disabled"
        and effort in ("xhigh", "max"),
        f"effort '{effort}' is not supported when thinking is disabled",
    )
    _refuse(
        _NO_EFFORT.match(body["model"]) and "effort" in body.get("output_config", {}),
        "This model does not support the effort parameter.",
    )


def _check_tools(tools):
    names = [tool["name"] for tool in tools]
    _refuse(len(set(names)) < len(names), "tools: Tool names must be unique.")
    for tool in tools:
        _refuse(not re.fullmatch(r"[\w-]{1,128}", tool["name"], re.ASCII), "tools: a bad name.")
        _refuse(
            {"anyOf", "oneOf", "allOf"} & tool.get("input_schema", {}).keys(),
            "input_schema does not support oneOf, allOf, or anyOf at the top level",
        )
        schema = tool.get("input_schema", {})
        for name in schema.get("properties", ()):
            _refuse(
                not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII),
                "Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'",
            )
        if flaw := schema_flaw(schema):
            raise ObjectionError(f"input_schema: It must match JSON Schema draft 2020-12: {flaw}")


def _check_calls(messages):
    seen, waiting = set(), []
    for message in messages:
        blocks = blocks_of(message["content"])
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        first = [block.get("tool_use_id") for block in blocks[: len(waiting)]]
        _refuse(
            set(waiting) - set(first),
            f"`tool_use` ids were found without `tool_result` blocks immediately after: {waiting}",
        )
        _refuse(len(results) > len(waiting), f"unexpected `tool_use_id` found in {results}")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for call_id in waiting:
            _refuse(
                not re.fullmatch(r"[\w-]+", call_id, re.ASCII),
                "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
            )
            _refuse(call_id in seen, "`tool_use` ids must be unique")
            seen.add(call_id)


def _check_block(block):
    match block:
        case {"type": "text", "text": text}:
            _refuse(not text.strip(), "text content blocks must contain non-whitespace text")
        case {"type": "thinking", "thinking": text, "signature": signature}:
            _refuse(SIGNED.get(signature) != text, "Invalid `signature` in `thinking` block")
        case {"type": "tool_result", "is_error": True}:
            content = blocks_of(block.get("content") or None)
            _refuse(
                {part["type"] for part in content} != {"text"},
                "tool_result: content must be text, and not empty, if `is_error` is true",
            )


def _check_image(source, longest_side):
    from PIL import Image, UnidentifiedImageError

    _refuse(len(source["data"]) > _LARGEST_IMAGE, "image exceeds 5 MB maximum")
    try:
        image = Image.open(io.BytesIO(base64.b64decode(source["data"])))
    except UnidentifiedImageError:
        raise ObjectionError("Could not process image") from None
    _refuse(max(image.size) > longest_side, f"image dimensions exceed {longest_side} pixels")
    kind = "image/jpeg" if image.format == "MPO" else image.get_format_mimetype()
    _refuse(kind != source["media_type"], "Image does not match the provided media type")


def _refuse(is_wrong, message):
    if is_wrong:
        raise ObjectionError(message)
