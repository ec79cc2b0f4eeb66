"""The backend protocols, for using a backend alone or writing one. Only `__all__` is public."""

from holodeck.backends.protocols import (
    AgentBackend,
    AgentSession,
    Checkpoint,
    ExecutionResult,
    ModelReply,
    Reasoning,
    SessionState,
    TurnContext,
)
from holodeck.backends.selector import BackendSelector
from holodeck.messages.errors import (
    BackendError,
    BackendInitError,
    BackendSessionError,
    BackendTimeoutError,
    MessageRejectedError,
    ProviderSetupError,
)
from holodeck.messages.values import TokenUsage, ToolCall, ToolResult

__all__ = [
    "AgentBackend",
    "AgentSession",
    "BackendError",
    "BackendInitError",
    "BackendSelector",
    "BackendSessionError",
    "BackendTimeoutError",
    "Checkpoint",
    "ExecutionResult",
    "MessageRejectedError",
    "ModelReply",
    "ProviderSetupError",
    "Reasoning",
    "SessionState",
    "TokenUsage",
    "ToolCall",
    "ToolResult",
    "TurnContext",
]
