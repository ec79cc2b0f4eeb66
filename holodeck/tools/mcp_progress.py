"""Takes an MCP server's progress notifications to the turn whose call they are about."""

import math

from mcp.shared.session import ProgressFnT

from holodeck.config import Agent, redact
from holodeck.config.secrets import mask
from holodeck.messages.values import storable
from holodeck.tools.caller_headers import token_forms
from holodeck.tools.scope import running_call, turn_scope

MAX_MESSAGE_CHARACTERS = 500


def progress_reporter(agent: Agent) -> ProgressFnT:
    """For the call that this task is running. The connection's own task is the one that reports."""
    scope, call_id, tokens = turn_scope.get(), running_call.get(), token_forms()

    async def report(progress: float, total: float | None, message: str | None) -> None:
        if math.isfinite(progress):
            text = redact(agent, mask(message, tokens))[:MAX_MESSAGE_CHARACTERS] if message else ""
            known = total if total and 0 < total < math.inf else None
            scope.report(call_id, progress, known, storable(text))

    return report
