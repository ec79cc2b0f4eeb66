"""What to say of a key that no section has: nothing, a warning or an error."""

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cache

from msgspec import Struct, inspect

from holodeck.config.keys import keys_of, loose

IGNORED = frozenset(
    {
        "allow_unsafe",
        "azure_monitor",
        "context_model",
        "contextual_embeddings",
        "database",
        "defer_loading",
        "deployment",
        "document_domain",
        "exact_weight",
        "i_understand_this_is_unsafe",
        "keyword_index",
        "session_memory_estimate_mib",
        "tool_filtering",
    }
)
"""HoloDeck's keys that have no effect here."""

REFUSED = {
    "openai.permissions": "cannot be honoured. Use `openai.disallowed_tools` or `approval`.",
    "claude.permissions": "cannot be honoured. Use `claude.disallowed_tools` or `approval`.",
}

_SOUNDS_RESTRICTING = re.compile(r"(dis)?allowed|den(y|ied)|blocked|excluded|forbid|permission")
EVERYDAY_WORDS = frozenset({"limits", "tokens"})
"""Restricting keys that other things resemble, such as a search's `limit` or a server's `token`."""


@cache
def restrictions(root: type[Struct]) -> dict[str, str]:
    """The keys that restrict the agent, each with a sentence on where it belongs."""
    places: dict[str, set[str]] = {}
    for name, place in _restricting_keys(inspect.type_info(root), "", ()):
        places.setdefault(name, set()).add(place)
    return {name: _where_to_put(name, sorted(places[name])) for name in sorted(places)}


def restriction_advice(name: str, known: list[str], restricting: Mapping[str, str]) -> str | None:
    """What to write instead, if an unknown key looks as if it were meant to restrict something."""
    elsewhere = [key for key in restricting if key not in EVERYDAY_WORDS or key == loose(name)]
    candidates = {loose(key): key for key in [*known, *elsewhere]}
    close = get_close_matches(loose(name[:100]), candidates, 1, 0.75)
    meant = "approval" if "approv" in name.lower() else candidates[close[0]] if close else None
    if meant and meant in restricting:
        return f"Did you mean {meant}?" if meant in known else restricting[meant]
    if meant is None and _SOUNDS_RESTRICTING.match(name.lower()):
        return f"The keys that restrict are {', '.join(restricting)}."
    return None


def hint(typed: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest of `known`, or nothing."""
    close = get_close_matches(typed[:100].lower(), list(known), 1, 0.7)
    return f" Did you mean {close[0]}?" if close else ""


def _restricting_keys(
    kind: inspect.Type, place: str, above: tuple[type, ...]
) -> Iterator[tuple[str, str]]:
    match kind:
        case inspect.StructType() if kind.cls not in above:
            for name, (field, key) in keys_of(kind.cls).items():
                if key.restricts:
                    yield name, place
                inside = f"{place}.{name}".lstrip(".")
                yield from _restricting_keys(field.type, inside, (*above, kind.cls))
        case inspect.UnionType():
            for option in kind.types:
                yield from _restricting_keys(option, place, above)
        case inspect.VarTupleType():
            yield from _restricting_keys(kind.item_type, f"{place}[]", above)


def _where_to_put(name: str, places: list[str]) -> str:
    if places == [""]:
        return f"Put `{name}` in the agent file, and do not indent it."
    if places[0].endswith("[]"):
        return f"Put `{name}` on each of the `{places[0][:-2]}` that needs it."
    return f"Put `{name}` under {' or '.join(f'`{place}`' for place in places)}."
