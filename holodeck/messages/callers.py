"""Who is asking, as a server knows it and as a tool is told."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

VISITOR_PREFIX = "visitor:"
"""What the owner of an anonymous browser begins with. No API key's owner can hold a colon."""


class Caller(Struct, frozen=True):
    """Somebody who has been authenticated."""

    owner: str
    roles: Sequence[str] = ()
    claims: Mapping[str, Any] = {}
    token: str | None = None
    """Their own bearer token, for `{caller.token}`. It is never stored."""

    def __repr__(self) -> str:
        return f"Caller(owner={self.owner!r}, roles={self.roles!r})"


class ToolContext(Struct, frozen=True):
    """Whose call this is. A function tool gets it through a parameter of this type.

    It is that of the turn which made the call, whenever and wherever the call runs.
    """

    owner: str
    roles: tuple[str, ...]
    claims: Mapping[str, Any]
    session_id: str
    turn_id: str
    call_id: str
    idempotency_key: str
    """A UUID that no other call has, in any conversation."""
    state: dict[str, Any] = {}
    """The conversation's. Change it in place: it is stored with the call's result."""
    resources: Any = None
    """What the agent's `lifespan` has yielded."""
    workspace: Path = None  # type: ignore[assignment]
    """The conversation's folder. What changes in it is stored with the call's result.

    An `input` hook has none, since it runs before its turn.
    """


def revised(context: ToolContext, **changes: Any) -> ToolContext:
    """A copy with these changes, which still leads to the workspace."""
    copy = replace(context, **changes)
    getattr(copy, "__dict__", {}).update(getattr(context, "__dict__", {}))
    return copy


def is_visitor(owner: str) -> bool:
    return owner.startswith(VISITOR_PREFIX)


def claim_at(claims: object, path: str) -> object:
    """A dot leads into an object, unless it is part of a name, as in a URL."""
    if not isinstance(claims, Mapping):
        return None
    if path in claims:
        return claims[path]
    inner = (claim_at(claims[k], path[len(k) + 1 :]) for k in claims if path.startswith(f"{k}."))
    return next((value for value in inner if value is not None), None)
