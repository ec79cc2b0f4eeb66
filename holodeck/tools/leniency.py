"""Reads a model's arguments as it meant them, by the tool's schema."""

import json
import unicodedata
from collections.abc import Collection, Iterator
from typing import Any

from holodeck.messages.values import MAX_NESTING, nests_too_deeply
from holodeck.tools.schemas import COMBINATORS, Schema, items, mapping, target_of

_HIDDEN_CATEGORIES = ("Cf", "Co", "Cn")
_TYPES: dict[type, set[str]] = {
    dict: {"object"},
    list: {"array"},
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    type(None): {"null"},
}


def as_meant(value: Any, schema: Any, root: Schema, depth: int = 0) -> Any:
    """The value with JSON decoded where the schema takes no text, and in the schema's spelling.

    Models often write `"[1, 2]"` for a list, or `"5"` for a number. And Claude is shown a schema's
    names and choices `folded`, so it answers `m2` where the tool wants `m²`.
    """
    if not isinstance(value, str | dict | list) or depth > MAX_NESTING:
        return value
    options = list(_options(schema, root))
    if isinstance(value, str):
        types = {kind for option in options for kind in _types(option)}
        if not types or "string" in types:
            return _spelt(value, [each for option in options for each in _choices(option)])
        try:
            decoded = json.loads(value, parse_constant=int)  # `int` refuses NaN and Infinity.
        except (ValueError, RecursionError):
            return value
        if types.isdisjoint(_TYPES[type(decoded)]) or nests_too_deeply(decoded):
            return value
        value = decoded
    if isinstance(value, list):
        inner = {"anyOf": [each for option in options for each in _item_schemas(option)]}
        return [as_meant(item, inner, root, depth + 1) for item in value]
    if isinstance(value, dict):
        known = {name for option in options for name in mapping(option.get("properties"))}
        meant = {}
        for given, item in value.items():
            if (name := _spelt(given, known)) in value or name in meant:
                name = given
            inner = {"anyOf": _property_schemas(options, name)}
            meant[name] = as_meant(item, inner, root, depth + 1)
        return meant
    return value


def folded(text: str) -> str:
    """The text as the Claude CLI passes it on: in NFKC, and without invisible characters."""
    if text.isascii():
        return text
    visible = (each for each in text if unicodedata.category(each) not in _HIDDEN_CATEGORIES)
    return unicodedata.normalize("NFKC", "".join(visible))


def takes_null(schema: Any, root: Schema) -> bool:
    return any("null" in _types(option) for option in _options(schema, root))


def _spelt(text: str, known: Collection[Any]) -> str:
    """The one known text that folds to this, or else the text itself."""
    if text in known:
        return text
    alike = {each for each in known if isinstance(each, str) and folded(each) == text}
    return alike.pop() if len(alike) == 1 else text


def _choices(schema: Schema) -> list[Any]:
    return items(schema.get("enum")) or ([schema["const"]] if "const" in schema else [])


def _options(schema: Any, root: Schema) -> Iterator[Schema]:
    """The schema, and all that it refers to or is combined from."""
    waiting, seen = [schema], set()
    while waiting:
        option = waiting.pop()
        if id(option) in seen:
            continue
        seen.add(id(option))
        yield (option := mapping(option))
        waiting += [each for key in COMBINATORS for each in items(option.get(key))]
        if "$ref" in option:
            waiting.append(target_of(option, root))


def _types(schema: Schema) -> set[str]:
    """The types that the schema names itself. One that is open to anything takes text."""
    if kind := schema.get("type"):
        return {str(each) for each in items(kind) or [kind]}
    if values := _choices(schema):
        return {kind for value in values for kind in _TYPES.get(type(value), {"string"})}
    return set() if any(key in schema for key in (*COMBINATORS, "$ref")) else {"string"}


def _item_schemas(schema: Schema) -> list[Any]:
    if "array" not in _types(schema):
        return []
    return [*items(schema.get("prefixItems")), schema.get("items")]


def _property_schemas(options: list[Schema], name: str) -> list[Any]:
    named = [mapping(option.get("properties")).get(name) for option in options]
    others = [option.get("additionalProperties") for option in options]
    return [each for each in named if each is not None] or [each for each in others if each]
