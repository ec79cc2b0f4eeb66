"""Events for the scripted model to send as they are."""

import json


def event(end="\n\n", **fields):
    return f"data: {json.dumps(fields, ensure_ascii=False)}{end}".encode()


def delta(finish_reason=None, end="\n\n", **fields):
    return event(end, choices=[{"delta": fields, "finish_reason": finish_reason}])


def call(arguments, name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def item(kind, **fields):
    return event(type="response.output_item.done", item={"type": kind, **fields})
