"""How a field of a section is declared to be a key of the agent file.

    max_turns: Annotated[Count, Key("The most tool rounds in one turn.")] = 20

That line is all that a new key needs: the reader, its suggestions and the JSON Schema follow from
it. A field without a `Key` is filled by loading, and a file cannot set it.
"""

import re
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct, inspect


class Key(Struct, frozen=True):
    """What is known of a key beside its name, type and default."""

    description: str
    typed: Any = None
    """The type that a user writes, where a preparer turns it into the field's."""
    fills: str | None = None
    """This key names a file of prose, whose text is the value of that other key."""
    needs_value: bool = False
    """Left blank, it is a mistake, since its default restricts nothing."""


@cache
def keys_of(section: type[Struct]) -> dict[str, tuple[inspect.Field, Key]]:
    """The keys that a file may give in a section, each with its field."""
    described: Any = inspect.type_info(section)
    return {
        field.name: (field, note)
        for field, declared in zip(described.fields, msgspec.structs.fields(section), strict=True)
        for note in getattr(declared.type, "__metadata__", ())
        if isinstance(note, Key)
    }


def loose(name: str) -> str:
    """The name without what people vary: case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name).lower()
