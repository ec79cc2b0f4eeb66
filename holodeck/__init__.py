"""Run an AI agent that one YAML file describes. Only the names in `__all__` are public."""

from holodeck.commands import START
from holodeck.config import Agent, load_agent
from holodeck.errors import (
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
from holodeck.evaluation.grading import GraderContext, GraderResult
from holodeck.events import (
    Event,
    Reset,
    TextChunk,
    ToolFinished,
    ToolStarted,
    ToolSuspended,
    TurnEnded,
)
from holodeck.runtime import Runtime
from holodeck.session import Session, Turn
from holodeck.values import (
    Approval,
    ClientResult,
    ClientTool,
    File,
    FileId,
    FileUrl,
    TokenUsage,
    ToolCall,
)
from holodeck.views import Reply, Transcript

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
