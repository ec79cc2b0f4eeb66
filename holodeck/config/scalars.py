"""Gives a typed value the type that its key wants, and says in words what that type is."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import inspect

from holodeck.config.keys import loose

BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


def convert(text: str, kind: inspect.Type, folder: Path) -> Any:
    """The text as a value of `kind`. Raises `KeyError`, `ValueError` or `RuntimeError`."""
    match kind:
        case inspect.StrType():
            if kind.min_length and not (text := text.strip()):
                raise ValueError
            return text
        case inspect.BoolType():
            return BOOLEANS[text.strip().lower()]
        case inspect.LiteralType():
            return {loose(str(value)): value for value in kind.values}[loose(text)]
        case inspect.IntType() | inspect.FloatType():
            return _number(text, kind)
    if not text.strip() or "\0" in text:
        raise ValueError
    return folder / Path(text.strip().replace("\\", "/")).expanduser()


def _number(text: str, kind: inspect.IntType | inspect.FloatType) -> float:
    number = float(text)
    if (
        not math.isfinite(number)
        or (kind.gt is not None and number <= kind.gt)
        or (kind.ge is not None and number < kind.ge)
        or (kind.le is not None and number > kind.le)
        or (isinstance(kind, inspect.IntType) and not number.is_integer())
    ):
        raise ValueError
    return int(number) if isinstance(kind, inspect.IntType) else number


def wanted(kind: inspect.Type) -> str:
    match kind:
        case inspect.StrType():
            return "text"
        case inspect.BoolType():
            return "true or false"
        case inspect.LiteralType():
            return either(map(str, kind.values))
        case inspect.IntType() | inspect.FloatType():
            number = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            if kind.le is not None:
                return f"{number} from {kind.ge} to {kind.le}"
            return (
                f"{number} above {kind.gt}" if kind.ge is None else f"{number}, {kind.ge} or more"
            )
        case inspect.StructType():
            required = (field.name for field in kind.fields if field.required)
            return f"a section with {' and '.join(required)}"
    return "a path"


def either(choices: Iterable[str]) -> str:
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last
