"""What to suggest for a key that its section does not have, and HoloDeck 0.7's that we lack."""

from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from functools import cache

from msgspec import Struct, inspect

from holodeck.config.keys import keys_of, loose
from holodeck.config.scalars import either

IGNORED = frozenset(
    {
        "allow_unsafe",
        "azure_monitor",
        "cache_dir",
        "cache_directory",
        "cache_enabled",
        "context_model",
        "contextual_embeddings",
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
"""HoloDeck 0.7's keys that have no effect here."""

REFUSED = {
    "openai.permissions": "cannot be honoured. Use `openai.disallowed_tools` or `approval`.",
    "claude.permissions": "cannot be honoured. Use `claude.disallowed_tools` or `approval`.",
}


def hint(typed: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest of `known`, or nothing."""
    close = get_close_matches(typed[:100].lower(), list(known), 1, 0.7)
    return f" Did you mean {close[0]}?" if close else ""


def suggestion(name: str, known: Collection[str], root: type[Struct]) -> str:
    """The nearest of `known`, and the sections below `root` that do have such a key."""
    advice = hint(name, known)
    if places := _places(root).get(loose(name)):
        advice += f" It belongs {either(places)}."
    return advice or f" The keys here are {', '.join(known)}."


@cache
def _places(root: type[Struct]) -> dict[str, list[str]]:
    """Where each key can stand. A section that stands in several places counts at its first."""
    places: dict[str, dict[str, None]] = {}
    paths = {root: ""}
    for section in (unread := [root]):
        path = paths[section]
        for name, (field, _) in keys_of(section).items():
            place = f"under `{path}`" if path else "in the agent file, not indented"
            places.setdefault(loose(name), {})[place] = None
            for inner in sections_in(field.type):
                if inner not in paths:
                    paths[inner] = f"{path}.{name}".lstrip(".")
                    unread.append(inner)
    return {name: [*found] for name, found in places.items()}


def sections_in(kind: inspect.Type) -> Iterator[type[Struct]]:
    """The sections that a value of this type can be, or be a list of."""
    match kind:
        case inspect.StructType():
            yield kind.cls
        case inspect.UnionType():
            for option in kind.types:
                yield from sections_in(option)
        case inspect.VarTupleType():
            yield from sections_in(kind.item_type)
