"""Rewrites JSON Schemas for providers that take only a part of the language."""

import json
from typing import Any

_NOT_IN_STRICT_MODE = frozenset(
    {"allOf", "oneOf", "not", "if", "patternProperties", "propertyNames", "dependentRequired"}
    | {"dependentSchemas", "minProperties", "maxProperties", "uniqueItems", "contains", "default"}
)
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_MOST_REFERENCES = 500
_DROPPED = frozenset({"$schema", "$id", "$comment", "$defs", "definitions"})
_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas"})
_PLAIN_DATA = frozenset({"default", "const", "enum", "examples", "example"})
_READ_BY_OLLAMA = frozenset({"type", "description", "enum", "items", "required"})
_NOT_WORTH_SAYING = frozenset({"title", "discriminator"})


class _NotStrictError(Exception):
    """Strict mode would refuse the schema."""


def json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Asks for a reply in the schema, in OpenAI's strict mode wherever the schema allows it."""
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


def self_contained(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema with each `$ref` written out. One that cannot be, as in a cycle, allows anything.

    The tool still checks its arguments against the whole schema.
    """
    budget = _MOST_REFERENCES

    def written_out(node: Any, inside: tuple[str, ...]) -> Any:
        nonlocal budget
        if isinstance(node, list):
            return [written_out(each, inside) for each in node]
        if not isinstance(node, dict):
            return node
        result: dict[str, Any] = {}
        if isinstance(reference := node.get("$ref"), str):
            target, budget = _target(schema, reference), budget - 1
            if budget >= 0 and reference not in inside and len(inside) < 20:
                result = written_out(target, (*inside, reference))
            elif "type" in target:
                result = {"type": target["type"]}
        for key, value in node.items():
            if key in _NAMED_SCHEMAS and isinstance(value, dict):
                result[key] = {name: written_out(each, inside) for name, each in value.items()}
            elif key not in _DROPPED and key != "$ref":
                result[key] = value if key in _PLAIN_DATA else written_out(value, inside)
        return result

    return {"type": "object", "properties": {}} | dict(written_out(schema, ("#",)))


def _target(schema: dict[str, Any], reference: str) -> dict[str, Any]:
    node: Any = schema if reference.startswith("#") else None
    for step in reference.split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        node = node.get(name) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def in_few_keywords(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool's parameters as Ollama can pass them on. What it would drop goes in a description."""
    return _simplified(self_contained(schema))


def _simplified(node: object) -> dict[str, Any]:
    if not isinstance(node, dict):  # `true` is a schema, which Ollama refuses.
        return {}
    rest = _merged(node)
    simple = {key: rest.pop(key) for key in [*rest] if key in _READ_BY_OLLAMA}
    if "const" in rest:
        simple["enum"] = [rest.pop("const")]
    if options := rest.pop("anyOf", None) or rest.pop("oneOf", None):
        simple["anyOf"] = [*map(_simplified, options)]
    if isinstance(properties := rest.pop("properties", None), dict):
        simple["properties"] = {name: _simplified(each) for name, each in properties.items()}
    if not isinstance(simple.get("required", []), list):  # Draft 3 had `required: true`.
        del simple["required"]
    if said := {key: value for key, value in rest.items() if key not in _NOT_WORTH_SAYING}:
        note = json.dumps(said, ensure_ascii=False)
        simple["description"] = f"{simple.get('description', '')} {note}".lstrip()
    return simple


def _merged(node: dict[str, Any]) -> dict[str, Any]:
    """A copy of the schema, with the parts of its `allOf` made one with it."""
    parts = [_merged(part) for part in node.get("allOf", ()) if isinstance(part, dict)]
    merged: dict[str, Any] = {}
    for part in (*parts, node):
        for key, value in part.items():
            match key, merged.get(key), value:
                case "properties", dict(earlier), dict():
                    merged[key] = earlier | value
                case "required", list(earlier), list():
                    merged[key] = [*dict.fromkeys(earlier + value)]
                case _ if key != "allOf":
                    merged[key] = value
    return merged
