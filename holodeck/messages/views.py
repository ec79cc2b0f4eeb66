"""What callers read back: a turn's reply, a conversation, a listing and the runtime's state."""

from typing import Any, Literal

from msgspec import Struct

from holodeck.messages.events import ToolSuspended
from holodeck.messages.values import Ending, Failure, FinishReason, Message, TokenUsage, ToolCall


class Reply(Struct, frozen=True):
    turn_id: str
    status: Ending
    content: str
    tool_calls: list[ToolCall]
    tokens_used: TokenUsage
    execution_time: float
    """In seconds."""
    pending: list[ToolSuspended]
    """The calls that a suspended turn waits on."""
    failure: Failure | None = None
    finish_reason: FinishReason | None = None
    """Of a completed turn. Anything but `stop` means that `content` is not a whole answer."""
    reasoning: str = ""
    parsed: Any = None
    """The value of `content`, when the agent has a `response_format`."""


class TurnRecord(Struct, frozen=True):
    id: str
    parent: str
    status: Ending | Literal["running", "queued"]
    message: Message | None
    """None when the turn only goes on from its parent, with answers to suspended calls."""
    replies: tuple[Message, ...]
    """A call stands in the turn that made it, with its latest status."""
    failure: Failure | None = None
    finish_reason: FinishReason | None = None


class Transcript(Struct, frozen=True):
    title: str
    turns: list[TurnRecord]
    """The present branch, oldest first."""
    forks: list[TurnRecord]
    """The turns that an edit or a regeneration left behind."""
    pending: list[ToolSuspended]
    busy: bool


class SessionInfo(Struct, frozen=True):
    id: str
    title: str
    created_at: float
    updated_at: float


class SessionPage(Struct, frozen=True):
    sessions: list[SessionInfo]
    next: str | None
    """What to pass as `after` for the following page."""


class Stats(Struct, frozen=True):
    """This process's session actors. `restarts` and `refusals` count from its start."""

    busy: int
    idle: int
    max_sessions: int
    waiting: int
    restarts: int
    refusals: int


class Health(Struct, frozen=True):
    ready: bool
    """Whether the runtime takes work."""
    backend_ready: bool
    diagnostics: list[str]
    """What is wrong, if anything."""
