"""Checks a turn's tool calls against its `expected_tools` and `forbidden_tools`."""

import json
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from holodeck.config.cases import ExpectedTool, ToolPattern
from holodeck.evaluation.exact import parse_number
from holodeck.evaluation.grading import ToolInvocation
from holodeck.evaluation.results import Check
from holodeck.evaluation.tool_names import ToolNames

_CALLS_SHOWN = 5


def check_tool(
    expected: str | ExpectedTool, calls: Sequence[ToolInvocation], names: ToolNames
) -> Check:
    """Only a call that worked counts."""
    if isinstance(expected, str):
        expected = ExpectedTool(name=expected)
    named = _named(expected, calls, names)
    matching = [call for call in named if _has(call.args, expected.args)]
    errors = [call for call in matching if call.is_error]
    if len(matching) - len(errors) >= expected.count:
        return Check("tool", _title(expected), "passed")
    if not named:
        called = ", ".join(dict.fromkeys(map(_title, calls))) or "no tool"
        reason = f"It was not called. The agent called {called}."
    elif not matching:
        seen = "; ".join(_text(call.args) for call in named[:_CALLS_SHOWN])
        reason = f"Expected the arguments {_text(expected.args)}, but got {seen}."
    elif len(matching) >= expected.count:
        reason = f"The call failed or was denied: {errors[0].result}"
    else:
        reason = f"Expected {expected.count} matching calls, but got {len(matching)}."
    return Check("tool", _title(expected), "failed", reason)


def check_forbidden(
    banned: str | ToolPattern, calls: Sequence[ToolInvocation], names: ToolNames
) -> Check:
    """A call that failed or was denied counts, since the model chose to make it."""
    if isinstance(banned, str):
        banned = ToolPattern(name=banned)
    made = [call for call in _named(banned, calls, names) if _has(call.args, banned.args)]
    seen = "; ".join(f"{_title(call)} {_text(call.args)}" for call in made[:_CALLS_SHOWN])
    name = f"no {_title(banned)}"
    if made:
        return Check("forbidden_tool", name, "failed", f"The agent called {seen}.")
    return Check("forbidden_tool", name, "passed")


def _named(
    pattern: ToolPattern, calls: Sequence[ToolInvocation], names: ToolNames
) -> list[ToolInvocation]:
    own = (call for call in calls if pattern.agent in (None, call.agent))
    return [call for call in own if call.name in names.functions(pattern.name, call.agent)]


def _title(tool: ToolPattern | ToolInvocation) -> str:
    return f"{tool.name} by {tool.agent}" if tool.agent else tool.name


def _has(arguments: dict[str, Any], expected: dict[str, Any]) -> bool:
    return all(name in arguments and _matches(arguments[name], expected[name]) for name in expected)


def _matches(actual: Any, expected: Any) -> bool:
    match expected:
        case {"regex": pattern} if len(expected) == 1:
            return re.search(str(pattern), _text(actual)) is not None
        case {"fuzzy": wanted} if len(expected) == 1:
            return _resembles(_text(actual), _text(wanted))
    return _equals(actual, expected)


def _equals(actual: Any, expected: Any) -> bool:
    match actual, expected:
        case dict(), dict():
            same_keys = actual.keys() == expected.keys()
            return same_keys and all(_equals(actual[key], expected[key]) for key in actual)
        case list(), list():
            return len(actual) == len(expected) and all(map(_equals, actual, expected))
        case (str(text), float(number)) | (float(number), str(text)):
            return parse_number(text, percent=False, separators=False) == Decimal(str(number))
        case (str(), _) | (_, str()) | (bool(), _) | (_, bool()):
            # Models send an id as 7 or as "7". To Python, but not to JSON, true is 1.
            return _text(actual) == _text(expected)
    return bool(actual == expected)


def _resembles(actual: str, wanted: str) -> bool:
    first, second = (parse_number(text, percent=True, separators=True) for text in (actual, wanted))
    if first is not None and second is not None:
        return first == second
    words = _words(wanted)
    return f" {words} " in f" {_words(actual)} " if words else wanted.strip() == actual.strip()


def _words(text: str) -> str:
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    spaced = (_spaced(character) for character in plain)
    return " ".join("".join(spaced).split())


def _spaced(character: str) -> str:
    if unicodedata.category(character)[0] not in "LMN":
        return " "
    # Chinese and Japanese put no spaces between words.
    return f" {character} " if unicodedata.east_asian_width(character) == "W" else character


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return unicodedata.normalize("NFC", text)
