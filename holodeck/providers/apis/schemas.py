"""Asks for a reply in a JSON Schema, in OpenAI's strict mode wherever the schema allows it."""

from typing import Any

_NOT_IN_STRICT_MODE = frozenset(
    {"allOf", "oneOf", "not", "if", "patternProperties", "propertyNames", "dependentRequired"}
    | {"dependentSchemas", "minProperties", "maxProperties", "uniqueItems", "contains", "default"}
)
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class _NotStrictError(Exception):
    """Strict mode would refuse the schema."""


def json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        if schema.get("type") == "object":
            return {"name": "response", "schema": _strict(schema), "strict": True}
    except _NotStrictError:
        pass
    return {"name": "response", "schema": schema, "strict": False}


def _strict(schema: object) -> dict[str, Any]:
    """Strict mode wants every value typed, every object closed and every property required."""
    if not isinstance(schema, dict) or not _NOT_IN_STRICT_MODE.isdisjoint(schema):
        raise _NotStrictError
    strict = dict(schema)
    if {"type", "$ref", "anyOf"}.isdisjoint(schema):
        strict["type"] = _type_of(
            [schema["const"]] if "const" in schema else schema.get("enum", [])
        )
    kinds = strict.get("type", "")
    if "object" in kinds and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(schema.get("properties", ()))
    ):
        raise _NotStrictError
    if "array" in kinds:
        strict["items"] = _strict(schema.get("items"))
    if "anyOf" in schema:
        strict["anyOf"] = [_strict(option) for option in schema["anyOf"]]
    for key in schema.keys() & {"properties", "$defs", "definitions"}:
        strict[key] = {name: _strict(inner) for name, inner in schema[key].items()}
    return strict


def _type_of(values: list[Any]) -> str | list[str]:
    if not values or any(type(value) not in _TYPE_NAMES for value in values):
        raise _NotStrictError
    names = sorted({_TYPE_NAMES[type(value)] for value in values})
    return names[0] if len(names) == 1 else names
