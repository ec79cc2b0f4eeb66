"""Names an edition of an agent by what shapes its replies, the same on every machine."""

import hashlib
from pathlib import PurePath
from typing import Any

import msgspec

from holodeck.config.schema import Agent

_SHAPING = (
    *("instructions", "model", "workflow", "tools", "hooks", "response_format"),
    *("history", "openai", "claude"),
)
_SURROUNDINGS = {
    *("api_key", "endpoint", "is_elsewhere", "unset_variables", "price"),
    *("url", "args", "env", "headers", "startup_headers", "oauth", "database"),
}
"""Addresses and secrets, which can change while the agent stays the same."""


def edition_of(agent: Agent) -> str:
    members = (agent, *agent.team.values())
    shape = [_plain(getattr(member, key, None)) for member in members for key in _SHAPING]
    return hashlib.blake2s(repr(shape).encode(errors="replace"), digest_size=4).hexdigest()


def _plain(value: Any) -> Any:
    """Defaults are left out, so that a release with a new key does not make a new edition."""
    match value:
        case msgspec.Struct():
            given = ((f, getattr(value, f.name)) for f in msgspec.structs.fields(value))
            kept = ((f.name, it) for f, it in given if it != f.default and it not in ({}, None))
            return {name: _plain(it) for name, it in kept if name not in _SURROUNDINGS}
        case dict():
            return {name: _plain(item) for name, item in value.items()}
        case list() | tuple():
            return [*map(_plain, value)]
        case PurePath():
            return value.name
    return value if isinstance(value, str | int | float | None) else type(value).__name__
