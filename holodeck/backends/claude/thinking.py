"""Keeps a reply's signed thinking blocks in a `Signature`, for the model that made them alone."""

import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec

from holodeck.config import Agent
from holodeck.messages.values import Signature


class Thought(msgspec.Struct, omit_defaults=True):
    """A thinking block, and its place, since the service wants it back where it stood."""

    block: dict[str, Any]
    before_call: str | None = None
    """The id of the call that followed it. With none, it goes before the reply's text."""


class Thinking(msgspec.Struct):
    """A reply's thoughts, with the model that really answered, which may be a fallback."""

    model: str
    thoughts: Sequence[Thought] = ()


def to_signature(agent: Agent, thinking: Thinking) -> Signature | None:
    if not thinking.thoughts:
        return None
    return Signature(_origin(agent), msgspec.json.encode(thinking).decode())


def from_signature(agent: Agent, signature: Signature | None) -> Thinking:
    if signature is None or signature.origin != _origin(agent):
        return Thinking(agent.model.name)
    return msgspec.json.decode(signature.data, type=Thinking)


def _origin(agent: Agent) -> str:
    # An address may hold a password, and the origin is stored.
    endpoint = hashlib.sha256((agent.model.endpoint or "").encode()).hexdigest()[:12]
    return f"anthropic {endpoint} {agent.model.name}"
