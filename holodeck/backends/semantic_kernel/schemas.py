"""Tool schemas for connectors that take each parameter apart, or little of JSON Schema."""

from typing import Any

_MOST_REFERENCES = 500
_DROPPED = frozenset({"$schema", "$id", "$comment", "$defs", "definitions"})
_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas"})
_PLAIN_DATA = frozenset({"default", "const", "enum", "examples", "example"})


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
