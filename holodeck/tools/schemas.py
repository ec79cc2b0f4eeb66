"""Puts a tool's JSON Schema in the form that every provider takes, and reads arguments by it."""

import json
from collections.abc import Iterator
from typing import Any

from holodeck.messages.values import MAX_NESTING, nests_too_deeply

Schema = dict[str, Any]

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_COMBINATORS, "$ref", "not", "enum", "const")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = (*_COMBINATORS, "items", "prefixItems", "additionalProperties")
_TYPES: dict[type, set[str]] = {
    dict: {"object"},
    list: {"array"},
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    type(None): {"null"},
}


def portable(schema: Schema) -> Schema:
    """The schema as one object with `properties`, in which every array has `items`.

    Providers refuse alternatives at the top, so those become one object that has the properties of
    them all. That allows more than the original did, and the tool itself refuses the rest.
    """
    plain = {key: value for key, value in schema.items() if key not in _REFUSED_AT_THE_TOP}
    if len(plain) < len(schema):
        properties, required = _Merger(schema).merge(schema)
        if any(key in schema for key in _COMBINATORS):
            plain.pop("additionalProperties", None)
        plain |= {"properties": properties, "required": required}
        # A property may point into an alternative, which has just lost its place.
        plain = _with_alternatives_kept(plain, schema)
    properties = mapping(plain.get("properties"))
    result: Schema = _with_items(plain | {"type": "object", "properties": properties})
    return result


def unquoted(value: Any, schema: Any, root: Schema, depth: int = 0) -> Any:
    """The value with each JSON text decoded that stands where the schema takes no text.

    Models often write `"[1, 2]"` for a list, or `"5"` for a number.
    """
    if not isinstance(value, str | dict | list) or depth > MAX_NESTING:
        return value
    options = list(_options(schema, root))
    if isinstance(value, str):
        types = {kind for option in options for kind in _types(option)}
        if not types or "string" in types:
            return value
        try:
            decoded = json.loads(value, parse_constant=int)  # `int` refuses NaN and Infinity.
        except (ValueError, RecursionError):
            return value
        if types.isdisjoint(_TYPES[type(decoded)]) or nests_too_deeply(decoded):
            return value
        value = decoded
    if isinstance(value, list):
        items = {"anyOf": [each for option in options for each in _item_schemas(option)]}
        return [unquoted(item, items, root, depth + 1) for item in value]
    if isinstance(value, dict):
        return {
            name: unquoted(item, {"anyOf": _property_schemas(options, name)}, root, depth + 1)
            for name, item in value.items()
        }
    return value


def takes_null(schema: Any, root: Schema) -> bool:
    return any("null" in _types(option) for option in _options(schema, root))


def _options(schema: Any, root: Schema) -> Iterator[Schema]:
    """The schema, and all that it refers to or is combined from."""
    waiting, seen = [schema], set()
    while waiting:
        option = waiting.pop()
        if id(option) in seen:
            continue
        seen.add(id(option))
        yield (option := mapping(option))
        waiting += [each for key in _COMBINATORS for each in items(option.get(key))]
        if "$ref" in option:
            waiting.append(_target(option, root))


def _types(schema: Schema) -> set[str]:
    """The types that the schema names itself. One that is open to anything takes text."""
    if kind := schema.get("type"):
        return {str(each) for each in items(kind) or [kind]}
    if values := items(schema.get("enum")) or ([schema["const"]] if "const" in schema else []):
        return {kind for value in values for kind in _TYPES.get(type(value), {"string"})}
    return set() if any(key in schema for key in (*_COMBINATORS, "$ref")) else {"string"}


def _item_schemas(schema: Schema) -> list[Any]:
    if "array" not in _types(schema):
        return []
    return [*items(schema.get("prefixItems")), schema.get("items")]


def _property_schemas(options: list[Schema], name: str) -> list[Any]:
    named = [mapping(option.get("properties")).get(name) for option in options]
    others = [option.get("additionalProperties") for option in options]
    return [each for each in named if each is not None] or [each for each in others if each]


def _target(schema: Schema, root: Schema) -> Any:
    # An agent without tools should not pay for this import.
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable

    if not (reference := str(schema["$ref"])).startswith("#"):
        return {}
    try:
        return Resource.opaque(root).pointer(reference[1:], Registry().resolver()).contents
    except (Unresolvable, ValueError, TypeError):
        return {}


class _Merger:
    """Gathers the properties, and those that are always required, of a combined schema."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._merged: dict[int, tuple[Schema, list[str]]] = {}

    def merge(self, schema: Any, depth: int = 0) -> tuple[Schema, list[str]]:
        if not schema or not isinstance(schema, dict) or depth > MAX_NESTING:
            return {}, []
        if id(schema) not in self._merged:
            self._merged[id(schema)] = {}, []  # For a schema that is made of itself.
            self._merged[id(schema)] = self._gather(schema, depth + 1)
        return self._merged[id(schema)]

    def _gather(self, schema: Schema, depth: int) -> tuple[Schema, list[str]]:
        parts = [(mapping(schema.get("properties")), items(schema.get("required")))]
        parts += [self.merge(each, depth) for each in items(schema.get("allOf"))]
        if "$ref" in schema:
            parts.append(self.merge(_target(schema, self._root), depth))
        for key in ("anyOf", "oneOf"):
            if choices := [self.merge(each, depth) for each in items(schema.get(key))]:
                always = [name for name in choices[0][1] if all(name in c[1] for c in choices)]
                parts.append((_joined([choice[0] for choice in choices], "anyOf"), always))
        required = dict.fromkeys(str(name) for part in parts for name in part[1])
        return _joined([part[0] for part in parts], "allOf"), list(required)


def _joined(groups: list[Schema], combinator: str) -> Schema:
    """Each group's properties. One that several groups define differently is combined."""
    found: dict[str, list[Any]] = {}
    for group in groups:
        for name, schema in group.items():
            if schema not in found.setdefault(name, []):
                found[name].append(schema)
    return {name: each[0] if len(each) == 1 else {combinator: each} for name, each in found.items()}


def _with_alternatives_kept(plain: Schema, original: Schema) -> Schema:
    text = json.dumps(plain)
    moved = {key: original[key] for key in _COMBINATORS if f'"$ref": "#/{key}/' in text}
    if not moved:
        return plain
    text = json.dumps(plain | {"$defs": mapping(plain.get("$defs")) | {"_whole": moved}})
    for key in moved:
        text = text.replace(f'"$ref": "#/{key}/', f'"$ref": "#/$defs/_whole/{key}/')
    kept: Schema = json.loads(text)
    return kept


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = schema | {key: _with_items(schema[key]) for key in _SCHEMAS if key in schema}
    for key in _NAMED_SCHEMAS:
        if named := mapping(schema.get(key)):
            result[key] = {name: _with_items(each) for name, each in named.items()}
    if "type" in schema and "array" in _types(schema):
        result.setdefault("items", {})
    return result


def mapping(value: Any) -> Schema:
    """The value if it is an object, and else an empty one: real schemas leave many keys blank."""
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    """Likewise for a list."""
    return value if isinstance(value, list) else []
