"""The task that opens, uses and closes one backend session, so that its actor never has to wait.

A driver serves turns for as long as they complete. After anything else its actor stops it, and
starts another from the journal.
"""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from actors import Ref, StoppedError
from holodeck.backends.protocols import AgentSession, Checkpoint, TurnContext, Verdict
from holodeck.journal.gate import TURN_OVER
from holodeck.messages.errors import BackendSessionError, HoloDeckError
from holodeck.messages.values import Need, TokenUsage, ToolCall, ToolResult, storable
from holodeck.sessions.live_turn import LiveTurn
from holodeck.sessions.signals import PATIENCE, Admit, Finished, Settle, Spent

STOP_DEADLINE = 4.0

log = logging.getLogger(__name__)


class Job(Struct, frozen=True):
    turn: LiveTurn
    message: str
    context: TurnContext
    spent: Spent


class Driver:
    def __init__(
        self, actor: Ref[Any], open_session: Callable[[], Awaitable[AgentSession]]
    ) -> None:
        self._actor = actor
        self._jobs: asyncio.Queue[Job] = asyncio.Queue()
        self._stopping = False
        self._task = asyncio.create_task(self._serve(open_session), name="holodeck-driver")

    def run(self, job: Job) -> None:
        """The actor hears `Finished`, unless it stops the driver first."""
        self._jobs.put_nowait(job)

    def stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._task.cancel()

    async def stopped(self) -> None:
        """Wait for the backend session to close, but not for one that hangs."""
        self.stop()
        await asyncio.wait([self._task], timeout=STOP_DEADLINE)
        if self._task.cancel():
            log.warning("A backend session did not close in %g s; leaving it.", STOP_DEADLINE)
            await asyncio.wait([self._task], timeout=0.1)

    async def _serve(self, open_session: Callable[[], Awaitable[AgentSession]]) -> None:
        session = None
        try:
            while not self._stopping:
                job = await self._jobs.get()
                try:
                    session = session or await open_session()
                    with job.turn.span.current() if job.turn.span else nullcontext():
                        await self._relay(session, job)
                except (Exception, asyncio.CancelledError) as error:
                    # A backend can also raise a cancellation of its own.
                    if not self._stopping:
                        self._stopping = True
                        self._actor.tell(Finished(job.turn.id, as_holodeck_error(error)))
                else:
                    self._actor.tell(Finished(job.turn.id))
                del job
        finally:
            self._stopping = True
            if session:
                await _close(session)

    async def _relay(self, session: AgentSession, job: Job) -> None:
        gate = _Gate(self._actor, job.turn.id)
        stream = session.send_streaming(job.message, replace(job.context, gate=gate))
        try:
            async for event in stream:
                if self._stopping:
                    break
                if isinstance(event, str):
                    if event:
                        job.turn.say(storable(event))
                elif isinstance(event, TokenUsage):
                    job.spent.usage += event
                    if job.turn.span:
                        job.turn.span.on_usage(event)
                elif isinstance(event, Checkpoint):
                    # Anything but JSON would make the whole journal unreadable.
                    job.spent.checkpoint = Checkpoint(msgspec.json.decode(event.data, type=Raw))
                elif isinstance(event, ToolCall | ToolResult):
                    await gate.note(event)
        finally:
            if isinstance(stream, AsyncGenerator):
                await stream.aclose()


class _Gate:
    """A turn's way to its actor, which alone writes the journal. Any failure raises: no run."""

    def __init__(self, actor: Ref[Any], turn_id: str) -> None:
        self._actor = actor
        self._turn_id = turn_id
        self._admitted: set[str] = set()

    async def admit(
        self, call: ToolCall, needs: Need | None = None, *, rerun: bool = False
    ) -> Verdict:
        self._admitted.add(call.id)
        arguments = json.loads(storable(json.dumps(call.arguments, ensure_ascii=False)))
        call = ToolCall(storable(call.id), storable(call.name), arguments)
        try:
            verdict: Verdict = await self._actor.ask(Admit(self._turn_id, call, needs), PATIENCE)
        except StoppedError:
            return TURN_OVER
        return verdict

    async def run(self, work: Callable[[], Awaitable[ToolResult]]) -> ToolResult:
        await self.settle(result := await work())
        return result

    async def settle(self, result: ToolResult) -> None:
        result = ToolResult(storable(result.call_id), storable(result.content), result.is_error)
        with suppress(StoppedError):
            await self._actor.ask(Settle(self._turn_id, result), PATIENCE)

    async def note(self, event: ToolCall | ToolResult) -> None:
        """Record what a backend reports without having used the gate."""
        if isinstance(event, ToolResult):
            await self.settle(event)
        elif event.id not in self._admitted:
            await self.admit(event)


def as_holodeck_error(error: BaseException) -> HoloDeckError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, HoloDeckError):
        return error
    wrapped = BackendSessionError(f"{type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped


async def _close(session: AgentSession) -> None:
    try:
        await session.close()
    except Exception:
        log.exception("A backend session failed to close.")
