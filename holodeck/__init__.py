"""Run an AI agent that one YAML file describes. Only the names in `__all__` are public."""

from holodeck.config import Agent, load_agent
from holodeck.evaluation.grading import GraderContext, GraderResult
from holodeck.handles import Session, Turn
from holodeck.messages.commands import START
from holodeck.messages.errors import (
    CapacityError,
    ConfigError,
    HoloDeckError,
    InvalidFileError,
    InvalidRequestError,
    MailboxFullError,
    NotFoundError,
    NotReadyError,
    SessionBusyError,
    StoreError,
    TooLargeError,
)
from holodeck.messages.events import (
    Event,
    ReasoningChunk,
    Reset,
    TextChunk,
    ToolFinished,
    ToolStarted,
    ToolSuspended,
    TurnEnded,
)
from holodeck.messages.values import (
    Approval,
    ClientResult,
    ClientTool,
    File,
    FileId,
    FileUrl,
    TokenUsage,
    ToolCall,
)
from holodeck.messages.views import Reply, Transcript
from holodeck.runtime import Runtime

__all__ = [
    "START",
    "Agent",
    "Approval",
    "CapacityError",
    "ClientResult",
    "ClientTool",
    "ConfigError",
    "Event",
    "File",
    "FileId",
    "FileUrl",
    "GraderContext",
    "GraderResult",
    "HoloDeckError",
    "InvalidFileError",
    "InvalidRequestError",
    "MailboxFullError",
    "NotFoundError",
    "NotReadyError",
    "ReasoningChunk",
    "Reply",
    "Reset",
    "Runtime",
    "Session",
    "SessionBusyError",
    "StoreError",
    "TextChunk",
    "TokenUsage",
    "TooLargeError",
    "ToolCall",
    "ToolFinished",
    "ToolStarted",
    "ToolSuspended",
    "Transcript",
    "Turn",
    "TurnEnded",
    "load_agent",
]
