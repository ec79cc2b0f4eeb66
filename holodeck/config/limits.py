"""The `limits` section of an agent file."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

from holodeck.config.document import Node
from holodeck.config.keys import Key, keys_of
from holodeck.config.section import Count, Positive, Section


def _limit(description: str) -> Key:
    return Key(description, restricts=True, needs_value=True)


class PerOwner(Section, frozen=True, kw_only=True):
    """What one owner may use, over all servers. A day is one of UTC."""

    strict: ClassVar[bool] = True

    usd_per_day: Annotated[Positive | None, _limit("Dollars in a day.")] = None
    tokens_per_day: Annotated[Count | None, _limit("Tokens in a day.")] = None
    turns_per_minute: Annotated[Count | None, _limit("Turns in any 60 seconds.")] = None
    concurrent_turns: Annotated[Count | None, _limit("Turns that run or wait at once.")] = None


class PerTurn(Section, frozen=True, kw_only=True):
    """What one turn may use before it is denied another model request."""

    strict: ClassVar[bool] = True

    usd: Annotated[Positive | None, _limit("Dollars.")] = None
    tokens: Annotated[Count | None, _limit("Tokens.")] = None


class Limits(Section, frozen=True, kw_only=True):
    """Caps on what is spent."""

    strict: ClassVar[bool] = True

    per_owner: Annotated[PerOwner, _limit("What one owner may use.")] = PerOwner()
    per_turn: Annotated[PerTurn, _limit("What one turn may use.")] = PerTurn()


def limits_in(node: Node, key: str) -> Iterator[tuple[Node, str]]:
    """Each `limits` section at or below the node, with its dotted key.

    One that is indented under a section with free keys, such as `response_format`, is no unknown
    key to the reader.
    """
    if key.endswith(".limits") and node.entries.keys() & keys_of(Limits).keys():
        yield node, key
    elif isinstance(node.value, list):
        for index, item in enumerate(node.value):
            yield from limits_in(item, f"{key}[{index}]")
    else:
        for name, child in node.entries.items():
            if not name.startswith("x-"):
                yield from limits_in(child, f"{key}.{name}".lstrip("."))
