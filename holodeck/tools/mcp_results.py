"""Turns what an MCP tool returns into the text that a model gets."""

import json

from mcp import types

from holodeck.tools.tool import ToolError


def result_text(result: types.CallToolResult) -> str:
    """The result as text. One that the server marks as an error is raised as `ToolError`."""
    parts = [_part(block) for block in result.content]
    has_text = any(isinstance(block, types.TextContent) for block in result.content)
    if result.structuredContent is not None and not has_text:
        parts.append(json.dumps(result.structuredContent, ensure_ascii=False))
    text = "\n".join(parts)
    if result.isError:
        raise ToolError(text or "The tool failed, and gave no reason.")
    return text or "The tool succeeded, and returned nothing."


def _part(block: types.ContentBlock) -> str:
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


def _not_shown(label: str, base64: str) -> str:
    return f"[{label}, {len(base64.rstrip('=')) * 3 // 4:,} bytes, not shown]"
