"""What the scripted model's protocols share."""

import json
import re

PROMPT_TOKENS, COMPLETION_TOKENS = 11, 7
"""What every model call reports."""


class ObjectionError(Exception):
    """Why the real service would refuse a request."""

    def __init__(self, message, param=None, code=None, status=400):
        super().__init__(message)
        self.param, self.code, self.status = param, code, status


class Wire:
    """One request in one protocol. `check` raises `ObjectionError` if it would be refused."""

    cache_write = 0

    def __init__(self, body):
        self.body = body

    def objection(self):
        try:
            self.check()
        except ObjectionError as objection:
            return objection
        return None


def plain(tool_name):
    return re.sub(r"^mcp__.+?__", "", tool_name)


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content):
    return "\n".join(block["text"] for block in blocks_of(content) if block["type"] == "text")


def halves(arguments):
    text = json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]
