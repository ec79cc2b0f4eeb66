"""Turns what an MCP tool returns into the text and the images that a model gets."""

import base64
import json
from typing import Any

from mcp import types

from holodeck.attachments import fit_image
from holodeck.messages.errors import InvalidFileError, TooLargeError
from holodeck.messages.values import Attachment
from holodeck.tools.tool import MAX_RESULT_CHARACTERS, MAX_RESULT_IMAGES, Output, ToolError


async def output_of(result: types.CallToolResult) -> Output:
    """The result for the model. One that the server marks as an error is raised as `ToolError`."""
    parts: list[str] = []
    images: list[Attachment] = []
    for block in result.content:
        if (encoded := _image_data(block)) is None or result.isError:
            parts.append(_as_text(block))
        elif len(images) == MAX_RESULT_IMAGES:
            parts.append(f"[image, not shown: a result has at most {MAX_RESULT_IMAGES}]")
        else:
            name = f"image {len(images) + 1}"
            try:
                images.append(await fit_image(name, base64.b64decode(encoded)))
                parts.append(f"[{name}]")
            except (InvalidFileError, TooLargeError) as error:
                parts.append(f"[image, not shown: it{str(error).removeprefix(name).rstrip('.')}]")
            except ValueError:
                parts.append("[image, not shown: it is not in base64]")
    is_full = sum(map(len, parts)) > MAX_RESULT_CHARACTERS
    if result.structuredContent is not None and not is_full and not _repeats_content(result):
        parts.append(json.dumps(result.structuredContent, ensure_ascii=False))
    text = "\n".join(parts)
    if result.isError:
        raise ToolError(text or "The tool failed, and gave no reason.")
    return Output(text or "The tool succeeded, and returned nothing.", tuple(images))


def _image_data(block: types.ContentBlock) -> str | None:
    match block:
        case types.ImageContent():
            return block.data
        case types.EmbeddedResource(resource=types.BlobResourceContents() as binary):
            return binary.blob if (binary.mimeType or "").startswith("image/") else None
    return None


def _repeats_content(result: types.CallToolResult) -> bool:
    """Most servers send one value in both forms, often wrapped as `{"result": value}`."""
    if not result.content:
        return False
    structured = result.structuredContent or {}
    wrapped = [*structured.values()] if len(structured) == 1 else []
    forms = [_forms(block) for block in result.content]
    for value in (structured, *wrapped):
        if any(value in each for each in forms):
            return True
        is_block_by_block = isinstance(value, list) and len(value) == len(forms)
        if is_block_by_block and all(item in each for item, each in zip(value, forms, strict=True)):
            return True
    return False


def _forms(block: types.ContentBlock) -> list[Any]:
    """Each value that a server may have meant by the block."""
    whole = block.model_dump(mode="json", by_alias=True, exclude_none=True)
    if not isinstance(block, types.TextContent):
        return [whole]
    try:
        return [whole, block.text, json.loads(block.text)]
    except (ValueError, RecursionError):
        return [whole, block.text]


def _as_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            return f"[link to {block.name}: {block.uri}] {block.description or ''}".strip()
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as binary):
            return _not_shown(str(binary.uri), binary.blob)
        case types.ImageContent() | types.AudioContent():
            return _not_shown(block.mimeType, block.data)
    return f"[{block.type} content, not shown]"


def _not_shown(label: str, encoded: str) -> str:
    return f"[{label}, {len(encoded.rstrip('=')) * 3 // 4:,} bytes, not shown]"
