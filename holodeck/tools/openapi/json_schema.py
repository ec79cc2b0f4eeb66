"""Turns a spec's schemas into JSON Schema that stands alone and that providers accept."""

import re
from collections import deque
from typing import Any

from holodeck.tools.openapi.document import Document
from holodeck.tools.schemas import Schema, items, mapping

MAX_SCHEMAS = 1000
"""For one operation. In a large API each type leads to all others, and the model pays for them."""

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
# A provider refuses the whole request for one keyword with a value of the wrong type.
_COPIED: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "format", "pattern", "contentMediaType"), (str,)),
    **dict.fromkeys((*_BOUNDS, *_BOUNDS.values(), "multipleOf"), (int, float)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), (int,)),
    **dict.fromkeys(("default", "const"), (str, int, float, bool, list, dict)),
    **dict.fromkeys(("enum", "examples"), (list,)),
    "uniqueItems": (bool,),
}


class Converter:
    """Converts one operation's schemas. Those that they refer to are gathered as `$defs`."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[str, str] = {}
        self._waiting: deque[str] = deque()
        self._definitions: Schema = {}
        self._count = 0

    def convert(self, schema: Any) -> Schema:
        """The schema, written out if it is itself a `$ref`."""
        return self._convert(self._document.resolved(schema))

    def definitions(self) -> Schema:
        """The `$defs` of all that has been converted. The farthest may be left open."""
        while self._waiting:
            reference = self._waiting.popleft()
            fits = self._count < MAX_SCHEMAS
            target = self._document.target(reference) if fits else {}
            self._definitions[self._names[reference]] = self._convert(target)
        return self._definitions

    def _convert(self, given: Any) -> Schema:
        self._count += 1
        given = mapping(given)
        schema = _constraints(given)
        if isinstance(given.get("$ref"), str):
            schema["$ref"] = f"#/$defs/{self._name(given['$ref'])}"
        for key in ("allOf", "anyOf", "oneOf", "prefixItems"):
            if parts := items(given.get(key)):
                schema[key] = [self._convert(part) for part in parts]
        for key in ("items", "additionalProperties"):
            if isinstance(part := given.get(key), dict | bool):
                schema[key] = part if isinstance(part, bool) else self._convert(part)
        schema |= self._properties(given)
        return _or_null(schema) if given.get("nullable") is True else schema

    def _properties(self, given: Schema) -> Schema:
        """`properties` and `required`, without those that only a response has."""
        named = mapping(given.get("properties"))
        read_only = {
            n for n, each in named.items() if self._document.resolved(each).get("readOnly")
        }
        required = [str(name) for name in items(given.get("required"))]
        required += [name for name, each in named.items() if mapping(each).get("required") is True]
        found = {
            "properties": {n: self._convert(s) for n, s in named.items() if n not in read_only},
            "required": [name for name in dict.fromkeys(required) if name not in read_only],
        }
        return {key: value for key, value in found.items() if value}

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2], flags=re.ASCII)
            taken = name in self._definitions
            self._names[reference] = name = f"{name}_{len(self._names)}" if taken else name
            self._definitions[name] = {}
            self._waiting.append(reference)
        return self._names[reference]


def _constraints(given: Schema) -> Schema:
    """The keywords that hold no further schema."""
    declared = items(given.get("type")) or [given.get("type")]
    # In YAML, `[string, null]` holds a real null.
    named = ["null" if kind is None and len(declared) > 1 else kind for kind in declared]
    types = [kind for kind in dict.fromkeys(str(each).lower() for each in named) if kind in _TYPES]
    schema: Schema = {"type": types if len(types) > 1 else types[0]} if types else {}
    schema |= {key: value for key, value in given.items() if type(value) in _COPIED.get(key, ())}
    for exclusive, bound in _BOUNDS.items():
        if given.get(exclusive) is True and bound in schema:  # OpenAPI 3.0 has a flag.
            schema[exclusive] = schema.pop(bound)
    if "example" in given:
        schema.setdefault("examples", [given["example"]])
    if schema.get("enum") == []:
        del schema["enum"]
    if "pattern" in schema and not _is_pattern(schema["pattern"]):
        del schema["pattern"]
    return schema


def _is_pattern(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def _or_null(schema: Schema) -> Schema:
    """OpenAPI 3.0's `nullable`, as JSON Schema says it."""
    if "type" not in schema or schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        return {"anyOf": [schema, {"type": "null"}]}
    schema["type"] = list(dict.fromkeys([*(items(schema["type"]) or [schema["type"]]), "null"]))
    if None not in schema.get("enum", [None]):
        schema["enum"] = [*schema["enum"], None]
    return schema
