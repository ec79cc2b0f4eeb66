"""Shows how a request differs from the one that was recorded."""

import difflib
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from holodeck.recordings.format import Request

_MOST_LINES = 20
_LEAD, _WIDTH = 40, 160


def nearest(request: Request, recorded: Sequence[Request]) -> Request | None:
    """The first of those that differ in the fewest ways."""
    return min(recorded, key=lambda each: len([*_changes(each, request)]), default=None)


def between_requests(recorded: Request, present: Request) -> str:
    return "\n".join(between(*change) for change in _changes(recorded, present))


def between(subject: str, recorded: Any, present: Any) -> str:
    """The lines that were recorded, after `-`, and those that are there now, after `+`."""
    old, new = _lines(recorded), _lines(present)
    lines = []
    for kind, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            # In a long line, the start that both share would push the change out of sight.
            skip = max(_shared(old[a], new[c]) - _LEAD, 0) if kind == "replace" else 0
            for sign, changed in ("-", old[a:b]), ("+", new[c:d]):
                lines += [f"{sign} {_cut(x, 0 if n else skip)}" for n, x in enumerate(changed)]
    if (more := len(lines) - _MOST_LINES) > 0:
        lines[_MOST_LINES:] = [f"… and {more:,} more lines"]
    return "\n".join([f"{subject}:", *lines])


def _changes(recorded: Request, present: Request) -> Iterator[tuple[str, Any, Any]]:
    for field in Request.__struct_fields__:
        old, new = getattr(recorded, field), getattr(present, field)
        if field == "tools":
            for name in sorted(old | new):
                if old.get(name) != new.get(name):
                    yield f"tool {name}", old.get(name), new.get(name)
        elif old != new:
            yield field, old, new


def _lines(value: Any) -> list[str]:
    if isinstance(value, tuple):
        return [line for each in value for line in _lines(each)]
    if isinstance(value, str):
        return value.split("\n")
    return json.dumps(value, ensure_ascii=False, indent=1).split("\n") if value else []


def _shared(old: str, new: str) -> int:
    return len(os.path.commonprefix([old, new]))  # noqa: RUF071 (By characters, as wanted.)


def _cut(line: str, skip: int) -> str:
    return f"{'…' * bool(skip)}{line[skip : skip + _WIDTH]}{'…' * (len(line) > skip + _WIDTH)}"
