"""What the scripted model's protocols share."""

import json
import re

PROMPT_TOKENS, COMPLETION_TOKENS = 11, 7
"""What every model call reports."""


def plain(tool_name):
    return re.sub(r"^mcp__.+?__", "", tool_name)


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content):
    return "\n".join(block["text"] for block in blocks_of(content) if block["type"] == "text")


def halves(arguments):
    text = json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]
