"""Lets pydantic read `typing.TypedDict`, which it refuses before Python 3.12."""

import dataclasses
import typing
from typing import Any, NotRequired, Required, get_args, get_origin, get_type_hints

import typing_extensions


def make_readable(annotation: Any, seen: set[type]) -> None:
    """Point pydantic from each such class in the annotation to a twin that it does read."""
    for inner in filter(None, [get_origin(annotation), *get_args(annotation)]):
        make_readable(inner, seen)
    if not isinstance(annotation, type) or annotation in seen:
        return
    seen.add(annotation)
    is_refused = typing.is_typeddict(annotation)
    has_fields = dataclasses.is_dataclass(annotation) or hasattr(annotation, "_fields")
    if not (is_refused or has_fields or typing_extensions.is_typeddict(annotation)):
        return
    try:
        fields = get_type_hints(annotation, include_extras=True)
    except NameError:
        return  # pydantic may still know the name, or else the argument takes any value.
    for field in fields.values():
        make_readable(field, seen)
    if is_refused:
        _attach_twin(annotation, fields)


def _attach_twin(original: Any, fields: dict[str, Any]) -> None:
    def marked(name: str, field: Any) -> Any:
        if get_origin(field) in (Required, NotRequired) or name in original.__required_keys__:
            return field
        return NotRequired[field]

    create: Any = typing_extensions.TypedDict
    twin = create(original.__name__, {name: marked(name, each) for name, each in fields.items()})
    twin.__doc__ = original.__doc__
    original.__get_pydantic_core_schema__ = lambda _, handler: handler.generate_schema(twin)
