"""Where redaction sits on the seam. For an agent with no rules, each point returns at once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from anyio import to_thread
from msgspec.structs import replace

from holodeck.config.redaction import redacting
from holodeck.config.schema import Agent
from holodeck.messages.commands import Request, Send
from holodeck.messages.errors import HoloDeckError
from holodeck.messages.values import Attachment, File, ToolCall, ToolResult
from holodeck.seam import Interceptor, Opened

if TYPE_CHECKING:
    from holodeck.backends.protocols import SessionState
    from holodeck.seam import Ask
    from holodeck.turns.turn import Turn

_SHORT = 2000
"""So many characters are searched sooner than a thread can be reached."""


class Redaction(Interceptor):
    """For clients and tools. It is the seam's first, so that no other sees an original."""

    def __init__(self, agent: Callable[[], Agent]) -> None:
        self._agent = agent

    async def screen_request(self, request: Request) -> Request:
        if not (rules := self._agent().redact):
            return request
        if _is_short(request):
            return redacting(rules).request(request)
        return await to_thread.run_sync(redacting(rules).request, request)

    async def screen_upload(self, file: Attachment, owner: str) -> Attachment:
        rules = self._agent().redact
        return await to_thread.run_sync(redacting(rules).file, file) if rules else file

    def screen_title(self, title: str) -> str:
        return redacting(rules).text(title) if (rules := self._agent().redact) else title

    async def screen_call(self, turn: "Turn", call: ToolCall) -> ToolCall:
        return redacting(rules).call(call) if (rules := turn.member.agent.redact) else call

    async def screen_result(self, turn: "Turn", call: ToolCall, result: ToolResult) -> ToolResult:
        if not (rules := turn.member.agent.redact):
            return result
        try:
            if len(result.content) < _SHORT and not result.sources:
                return redacting(rules).result(result)
            return await to_thread.run_sync(redacting(rules).result, result)
        except HoloDeckError as error:
            return ToolResult(result.call_id, f"The call ran. {error}", is_error=True)

    async def screen_file(self, turn: "Turn", file: File) -> File:
        rules = turn.member.agent.redact
        return await to_thread.run_sync(redacting(rules).made_file, file) if rules else file

    def screen_state(self, turn: "Turn", state: dict[str, Any]) -> dict[str, Any]:
        return redacting(rules).json(state) if (rules := turn.member.agent.redact) else state


class RedactedReplies(Interceptor):
    """For every model, a summary's and a prompt tool's too. It is the nearest to the backend."""

    async def screen_history(self, agent: Agent, state: "SessionState") -> "SessionState":
        """A conversation may be older than the rules."""
        if not (agent.redact and state.history):
            return state
        past = redacting(agent.redact).past
        history = await to_thread.run_sync(lambda: [*map(past, state.history)])
        return replace(state, history=history)

    def around_model(self, ask: "Ask", opened: Opened) -> "Ask":
        if not (rules := opened.agent.redact):
            return ask
        from holodeck.redaction.replies import Replies

        return Replies(ask, redacting(rules), is_summary=opened.is_summary).ask


def _is_short(request: Request) -> bool:
    if not (isinstance(request, Send) and (message := request.message)):
        return False
    options = request.options
    extras = message.files, request.seed, request.answers, request.state, options.client_tools
    return not any(extras) and len(message.content) + len(options.context) < _SHORT
