"""Turns a tool's `parameters` into a JSON Schema, and checks a model's arguments against it."""

from collections.abc import Callable, Container
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry

from holodeck.messages.errors import ConfigError
from holodeck.tools.tool import ToolError


def declared_schema(
    tool: str, parameters: dict[str, dict[str, Any]], optional: Container[str] = ()
) -> dict[str, Any]:
    """An argument is required unless it has a `default`, is `optional` or says otherwise."""
    properties, required = {}, []
    for name, given in parameters.items():
        properties[name] = schema = dict(given)
        needed = name not in optional and "default" not in schema
        if isinstance(schema.get("required"), bool):
            needed = schema.pop("required")
        if needed:
            required.append(name)
        check_schema(schema, f"Tool {tool}: parameters.{name}")
    return {"type": "object", "properties": properties, "required": required}


def check_schema(schema: dict[str, Any], label: str) -> None:
    """Raise `ConfigError` unless this is a JSON Schema."""
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        where = ".".join(map(str, [label, *error.absolute_path]))
        kinds = "string, number, integer, boolean, array or object"
        advice = f"Use {kinds}" if where.endswith(".type") else error.message
        raise ConfigError(f"{where} is not valid in a JSON Schema. {advice}.") from None


def checker(schema: dict[str, Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A function that gives the arguments with their defaults, or raises `ToolError`."""
    # With a registry of its own, a validator fetches no `$ref` from the network.
    validator = Draft202012Validator(schema, registry=Registry())
    defaults = {name: s["default"] for name, s in schema["properties"].items() if "default" in s}

    def check(arguments: dict[str, Any]) -> dict[str, Any]:
        # Models often send null for an argument that they mean to leave out.
        given = {k: v for k, v in arguments.items() if v is not None or k in schema["required"]}
        if errors := list(validator.iter_errors(given)):
            raise invalid([(tuple(error.absolute_path), error.message) for error in errors])
        return defaults | given

    return check


def invalid(mistakes: list[tuple[tuple[str | int, ...], str]]) -> ToolError:
    """The error for wrong arguments, from the path of each and what is wrong with it."""
    lines = (f"{'.'.join(map(str, path))}: {text}" if path else text for path, text in mistakes)
    return ToolError(f"Invalid arguments. {'; '.join(lines)}")
