"""Which calls a tool's `approval.unless` lets through without asking."""

from collections.abc import Mapping
from typing import Any


def is_waived(unless: Mapping[str, Mapping[str, Any]], arguments: Mapping[str, Any]) -> bool:
    """Whether every argument that `unless` names is present, and valid by its schema."""
    from jsonschema import Draft202012Validator
    from referencing import Registry

    return bool(unless) and all(
        name in arguments
        and Draft202012Validator(schema, registry=Registry()).is_valid(arguments[name])
        for name, schema in unless.items()
    )
