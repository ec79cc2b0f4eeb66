"""Takes what another server says of a call's progress to the turn that made the call."""

import math
from typing import Protocol

from holodeck.config import Agent, redact
from holodeck.config.secrets import mask
from holodeck.messages.values import storable
from holodeck.tools.caller_headers import token_forms
from holodeck.tools.scope import running_call, turn_scope

MAX_MESSAGE_CHARACTERS = 500


class Report(Protocol):
    """Tells a turn how far one of its calls has come."""

    async def __call__(self, progress: float, total: float | None, message: str | None) -> None: ...


def progress_reporter(agent: Agent) -> Report:
    """For the call that this task is running. Another, such as a connection's, may report."""
    scope, call_id, tokens = turn_scope.get(), running_call.get(), token_forms()

    async def report(progress: float, total: float | None, message: str | None) -> None:
        if math.isfinite(progress):
            text = redact(agent, mask(message, tokens))[:MAX_MESSAGE_CHARACTERS] if message else ""
            known = total if total and 0 < total < math.inf else None
            scope.report(call_id, progress, known, storable(text))

    return report
