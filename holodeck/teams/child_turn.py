"""One turn of a child session, as its parent starts it, follows it and reads its ending."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from holodeck.messages.commands import Cancel, Host, Join, Request, Resolution, Resolve, TurnStream
from holodeck.messages.errors import HoloDeckError, NotFoundError
from holodeck.messages.events import Reset, TextChunk, ToolFinished, Update
from holodeck.messages.views import Reply
from holodeck.system.plain_words import log_cause, plain_words
from holodeck.tools.tool import OutcomeUnknownError, ToolError

PATIENCE = 60.0
"""For how many seconds in a row a child may be out of reach."""
_RETRY_INTERVAL = 0.25


class ChildTurn:
    """To make the same request again rejoins it, as after a crash of its parent."""

    def __init__(self, host: Host, request: Request, agent: str) -> None:
        self.agent = agent
        self._host = host
        self._request = request
        self._stream: TurnStream | None = None
        self._position = 0
        self._last_words: list[str] = []
        self._later_answers: asyncio.Queue[Resolution] = asyncio.Queue()
        self._is_reached = asyncio.Event()
        self._is_silenced = False

    async def follow(self, hear: Callable[[Update], Awaitable[None]]) -> Reply:
        passing = asyncio.create_task(self._pass_answers_down(), name="holodeck-answers")
        try:
            return await self._follow(hear)
        finally:
            passing.cancel()

    def tell(self, answer: Resolution) -> None:
        """Pass on an answer that has come meanwhile, so that its call waits for no other."""
        self._later_answers.put_nowait(answer)

    async def _pass_answers_down(self) -> None:
        """One that does not arrive in this turn goes down with the next."""
        await self._is_reached.wait()
        while self._stream and isinstance(self._request, Resolve):
            answers = (await self._later_answers.get(),)
            with suppress(HoloDeckError):
                await self._host.send(
                    replace(self._request, turn_id=self._stream.id, answers=answers)
                )

    async def _follow(self, hear: Callable[[Update], Awaitable[None]]) -> Reply:
        lost_at: float | None = None
        while True:
            try:
                stream = self._stream = await self._reach()
                self._is_reached.set()
                await self._pass_silence_down()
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
                    log_cause(f"The agent {self.agent}", error)
                    reason = plain_words(error)
                    raise kind(f"{self.agent} could not be reached. {reason}") from error
            await asyncio.sleep(_RETRY_INTERVAL)

    async def silence(self) -> None:
        """A child that is out of reach hears of it once it is reached again."""
        self._is_silenced = True
        await self._is_reached.wait()
        with suppress(HoloDeckError):
            await self._pass_silence_down()

    async def _pass_silence_down(self) -> None:
        if self._is_silenced and self._stream:
            await self._host.perform(Cancel(self._request.key, self._stream.id, is_gentle=True))

    async def cancel(self) -> Reply | None:
        """End it, and say what it had done."""
        with suppress(HoloDeckError):
            turn_id = self._stream.id if self._stream else self._request.turn_id
            await self._host.perform(Cancel(self._request.key, turn_id))
            if stream := self._stream or await self._host.join(Join(self._request.key, turn_id)):
                return await stream.reply()
        return None

    async def _reach(self) -> TurnStream:
        """A child that has been erased must not start afresh, and run its tools again."""
        if not self._stream:
            return await self._host.send(self._request)
        if not (stream := await self._host.join(Join(self._request.key, self._stream.id))):
            raise NotFoundError("Its conversation has been deleted.")
        return stream

    def whole_answer(self, reply: Reply) -> str:
        """For a workflow, whose code would take a refusal or half an answer for an answer."""
        if reply.finish_reason != "stop":
            how = "was cut off" if reply.finish_reason == "length" else "was a refusal"
            raise ToolError(f"The answer of {self.agent} {how}: {reply.content}")
        return reply.content if reply.parsed is not None else "".join(self._last_words)

    def answer(self, reply: Reply, account: str) -> str:
        """What the parent's model is told. A failure says what had been done by then."""
        if reply.status == "completed":
            text = "".join(self._last_words) or reply.content or f"{self.agent} said nothing."
            return text + ("\n[This answer was cut off.]" * (reply.finish_reason == "length"))
        reason = f"Its turn was {reply.status}."
        if reply.failure:  # The caller reads this result too, and may be a customer.
            log_cause(f"The agent {self.agent}", error := reply.failure.exception())
            reason = plain_words(error)
        kind = OutcomeUnknownError if account or reply.status == "interrupted" else ToolError
        raise kind(f"{self.agent} failed. {reason}{account}")
