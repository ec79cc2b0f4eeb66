"""What a recording's file holds. Users commit these files, so a field is only ever added."""

from typing import Any

import msgspec
from msgspec import Struct

from holodeck.messages.values import FinishReason, TokenUsage

FORMAT = 1


class Call(Struct, frozen=True):
    """A tool call, by the name that the model used."""

    id: str
    name: str
    arguments: dict[str, Any] | str
    """Text only if the model wrote no JSON object."""

    @classmethod
    def written(cls, id: str, name: str, text: str) -> "Call":
        """Decoded, so that no escape hides a secret."""
        try:
            return cls(id, name, msgspec.json.decode(text, type=dict[str, Any]))
        except (ValueError, RecursionError):
            return cls(id, name, text)

    @property
    def text(self) -> str:
        if isinstance(self.arguments, str):
            return self.arguments
        return msgspec.json.encode(self.arguments).decode()


class Reply(Struct, frozen=True, omit_defaults=True):
    """The model's answer to one request."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    finish_reason: FinishReason = "stop"
    usage: TokenUsage = TokenUsage()
    model: str = ""
    """As Claude names itself, which may be more exact than the agent file."""
    within: str | None = None
    """For one of Claude's subagents, the id of the call that started it."""


class Request(Struct, frozen=True, omit_defaults=True):
    """All that has to be as it was. The tools' results are no part of it."""

    model: str
    instructions: str
    message: str
    files: tuple[str, ...] = ()
    """Each one's name, with a hash of what the model got."""
    tools: dict[str, Any] = {}
    response_format: Any = None
    subagents: dict[str, Any] = {}


class Exchange(Struct, frozen=True):
    """One message to a model, and its replies up to the last."""

    request: Request
    replies: tuple[Reply, ...]


class Recording(Struct, frozen=True):
    """One case: the exchanges of its agent, and of its team, prompt tools and judges."""

    format: int
    case: str
    inputs: tuple[str, ...]
    exchanges: tuple[Exchange, ...]
