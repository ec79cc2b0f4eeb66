"""What the scripted model's protocols share."""

import json
import re
from functools import cache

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


def schema_flaw(schema):
    """Why it is not a JSON Schema of draft 2020-12, if it is not."""
    return _flaw(json.dumps(schema))


@cache
def _flaw(text):
    from jsonschema import Draft202012Validator

    errors = Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(json.loads(text))
    return next((f"{error.json_path}: {error.message}" for error in errors), None)


def plain(tool_name):
    return re.sub(r"^mcp__.+?__", "", tool_name)


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content):
    return "\n".join(block["text"] for block in blocks_of(content) if block["type"] == "text")


def halves(arguments):
    text = json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]
