"""One turn of a child session, as its parent starts it, follows it and reads its ending."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from holodeck.messages.commands import Cancel, Host, Send, TurnStream
from holodeck.messages.errors import HoloDeckError
from holodeck.messages.events import Reset, TextChunk, ToolFinished, Update
from holodeck.messages.views import Reply, Usage
from holodeck.system.plain_words import log_cause, plain_words
from holodeck.tools.tool import OutcomeUnknownError, ToolError

PATIENCE = 60.0
"""For how many seconds in a row a child may be out of reach."""
_RETRY_INTERVAL = 0.25


class ChildTurn:
    """Its id follows from the parent's call, so sending it again rejoins it."""

    def __init__(self, host: Host, send: Send, agent: str) -> None:
        self._host = host
        self._send = send
        self._agent = agent
        self._stream: TurnStream | None = None
        self._position = 0
        self._last_words: list[str] = []

    async def follow(self, hear: Callable[[Update], Awaitable[None]]) -> Reply:
        lost_at: float | None = None
        while True:
            try:
                stream = self._stream = await self._host.send(self._send)
                async for batch in stream.updates(self._position):
                    self._position, lost_at = batch[-1].seq, None
                    for event in batch:
                        if isinstance(event, TextChunk) and not event.is_break:
                            self._last_words.append(event.text)
                        elif isinstance(event, ToolFinished | Reset):
                            self._last_words.clear()
                        await hear(event)
                return await self._stream.reply()
            except HoloDeckError as error:
                lost_at = lost_at or time.monotonic()
                if not error.retriable or time.monotonic() - lost_at > PATIENCE:
                    kind = OutcomeUnknownError if error.retriable or self._stream else ToolError
                    log_cause(f"The agent {self._agent}", error)
                    reason = plain_words(error)
                    raise kind(f"{self._agent} could not be reached. {reason}") from error
            await asyncio.sleep(_RETRY_INTERVAL)

    async def cancel(self) -> Usage:
        """End it, and say what it had used."""
        with suppress(HoloDeckError):
            await self._host.perform(Cancel(self._send.key, self._send.turn_id))
            if self._stream:
                return usage_of(await self._stream.reply())
        return Usage()

    def answer(self, reply: Reply) -> str:
        """What the parent's model is told. A failure says what had been done by then."""
        if reply.status == "completed":
            text = "".join(self._last_words) or reply.content or f"{self._agent} said nothing."
            return text + ("\n[This answer was cut off.]" * (reply.finish_reason == "length"))
        reason = f"Its turn was {reply.status}."
        if reply.failure:  # The caller reads this result too, and may be a customer.
            log_cause(f"The agent {self._agent}", error := reply.failure.exception())
            reason = plain_words(error)
        made = ", ".join(
            f"{call.name} ({'outcome unknown' if call.outcome_unknown else call.status})"
            for call in reply.tool_calls
        )
        account = f" It had made these calls: {made}." if made else ""
        kind = OutcomeUnknownError if made or reply.status == "interrupted" else ToolError
        raise kind(f"{self._agent} failed. {reason}{account}")


def usage_of(reply: Reply) -> Usage:
    return Usage(0, reply.tokens_used, reply.cost_usd if reply.tokens_used.total_tokens else 0.0)
