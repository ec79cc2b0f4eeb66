"""What a workflow's input, arguments and results become in the journal, and how they come back."""

from collections.abc import Callable, Mapping
from pathlib import PurePath
from types import SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec

from holodeck.messages.errors import InvalidRequestError

_CLASS = "$class"


def to_json(value: object) -> bytes:
    """Raises `TypeError` or `ValueError` for what JSON cannot hold."""
    return msgspec.json.encode(value, enc_hook=_to_builtin)


def fingerprint(value: object) -> bytes:
    """The same for equal values, in whatever order a mapping or a set has its items."""
    builtins = msgspec.to_builtins(value, enc_hook=_to_builtin, str_keys=True, order="sorted")
    return msgspec.json.encode(builtins, order="sorted")


def result_to_json(value: object, kind: Any) -> bytes:
    """Fields cannot tell the classes of `Paid | Declined` apart, so such a result names its own."""
    encoded = to_json(value)
    if type(value) in _alternatives(kind) and encoded.startswith(b"{") and type(value) is not dict:
        return to_json({_CLASS: type(value).__name__} | msgspec.json.decode(encoded))
    return encoded


def from_json(text: str, kind: Any) -> Any:
    """A step has run by now, so a value that belies its annotation comes back as plain JSON."""
    if text.startswith(f'{{"{_CLASS}":') and (classes := _alternatives(kind)):
        name = (fields := msgspec.json.decode(text)).pop(_CLASS)
        if named := [each for each in classes if getattr(each, "__name__", None) == name]:
            text, kind = to_json(fields).decode(), named[0]
    try:
        return msgspec.json.decode(text, type=kind, dec_hook=_from_builtin)
    except (TypeError, msgspec.ValidationError):
        return msgspec.json.decode(text)


def read_input(message: str, kind: Any) -> Any:
    """A number may come in quotes, as every cell of a CSV file does."""
    if kind is str:
        return message
    try:
        return msgspec.json.decode(message, type=kind, dec_hook=_from_builtin, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"The input does not fit this workflow: {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequestError(f"This workflow takes JSON as its input. {error}") from None


def schema_of(kind: Any) -> dict[str, Any]:
    return msgspec.json.schema(kind, schema_hook=_schema)


def evaluated(annotation: object, names: Mapping[str, Any]) -> Any:
    """With `from __future__ import annotations`, an annotation is text."""
    holder: Any = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, dict(names), include_extras=True)["it"]


def names_around(function: Callable[..., Any]) -> Mapping[str, Any]:
    while inner := getattr(function, "__wrapped__", None) or getattr(function, "func", None):
        function = inner
    return getattr(function, "__globals__", {})


def _alternatives(kind: Any) -> tuple[Any, ...]:
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else ()
    return members if len(members) - (type(None) in members) > 1 else ()


# msgspec knows dataclasses, structs and the standard library's types. These add pydantic's models.


def _to_builtin(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "tolist"):  # A number or an array of numpy's.
        return value.tolist()
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def _from_builtin(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value)
    return kind(value) if issubclass(kind, PurePath) else value


def _schema(kind: Any) -> dict[str, Any]:
    if hasattr(kind, "model_json_schema"):
        return dict(kind.model_json_schema())
    if issubclass(kind, PurePath):
        return {"type": "string"}
    raise TypeError(f"JSON cannot hold a {kind.__name__}")
