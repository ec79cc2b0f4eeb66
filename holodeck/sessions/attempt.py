"""One try at a turn on one backend session: its gate, its running calls and what it has used."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from actors import Ref, StoppedError
from holodeck.backends.protocols import BackendEvent
from holodeck.config.schema import Model
from holodeck.journal.gate import TURN_OVER
from holodeck.journal.records import ModelReplied
from holodeck.messages.errors import BackendSessionError, HoloDeckError
from holodeck.messages.events import ReasoningChunk, ToolSuspended
from holodeck.messages.exchange import (
    ENDLESS_REPLY,
    MAX_REPLY_CHARACTERS,
    Asking,
    Checkpoint,
    Compaction,
    ModelReply,
    Reasoning,
    Verdict,
)
from holodeck.messages.values import (
    Child,
    FinishReason,
    Need,
    TokenUsage,
    ToolCall,
    ToolResult,
    nests_too_deeply,
    storable,
)
from holodeck.messages.views import Usage
from holodeck.sessions.live_turn import LiveTurn
from holodeck.sessions.signals import PATIENCE, Admit, Delegated, Finished, Park, Settle, Wake
from holodeck.spend.meter import Meter
from holodeck.tools.scope import TurnScope, turn_scope


class Attempt:
    """The backend's `Gate`, and its way to the actor, which alone writes the journal."""

    scope: TurnScope
    note_request: Callable[[Asking], None]

    def __init__(self, actor: Ref[Any], turn: LiveTurn, model: Model, meter: Meter) -> None:
        self.turn = turn
        self.model = model
        self.meter = meter
        self.over = False
        """From now on it starts nothing, though the calls that it has started can still settle."""
        self.admitted: dict[str, float] = {}
        """When the actor decided on each call."""
        self.calls: set[asyncio.Task[ToolResult]] = set()
        self.finish_reason: FinishReason = "stop"
        self.checkpoint: Checkpoint | None = None
        self.compaction: Compaction | None = None
        self._actor = actor
        self._announced: set[str] = set()
        self.output = 0
        """The characters that have come since the last usage did."""
        self.request: Asking | None = None
        """The latest that the backend has told of."""
        self.awaits_usage = False
        """A request is under way, which its provider has yet to count."""
        self.has_usage = False
        self.is_let_off = False
        """The backend waits for no result any more, and so asks the model nothing more."""
        self.handoffs: dict[str, str] = {}
        """The agent that each call for a handoff names. The actor settles them last."""
        self.children: dict[str, tuple[Child, Usage]] = {}
        """What goes into the journal with the result of a call to an agent."""
        self._awaited: dict[asyncio.Task[ToolResult], asyncio.Future[ToolResult | None]] = {}
        self._settled = asyncio.Event()

    def on_request(self, asking: Asking) -> None:
        self.request, self.awaits_usage = asking, True
        self.note_request(asking)

    def say(self, text: str) -> None:
        self._count(text)
        self.turn.say(storable(text))

    async def hear(self, event: BackendEvent) -> None:
        """Take in anything that the backend yields, other than text."""
        match event:
            case Reasoning() if event.text:
                self._count(event.text)
                self.turn.say(storable(event.text), ReasoningChunk)
            case TokenUsage():
                self.output, self.awaits_usage, self.has_usage = 0, False, True
                if self.turn.span:
                    self.turn.span.on_usage(event)
                await self.meter.add(self.model, event)
            case ModelReply():
                self._note(event)
            case Compaction():
                self.compaction = event
            case Checkpoint():
                # Anything but JSON would make the whole journal unreadable.
                self.checkpoint = Checkpoint(msgspec.json.decode(event.data, type=Raw))
            # A backend may report calls without having used the gate.
            case ToolCall() if event.id not in self._announced:
                await self.admit(event)
            case ToolResult() if self._is_running(event.call_id):
                await self.settle(event)

    async def admit(
        self, call: ToolCall, needs: Need | None = None, *, rerun: bool = False
    ) -> Verdict:
        """If the call's start cannot be stored, this raises, and so the call does not run."""
        self._announced.add(call.id)
        try:
            return await self._actor.ask(Admit(self, _storable(call), needs, rerun), PATIENCE)
        except StoppedError:
            return TURN_OVER

    async def run(self, work: Callable[[], Awaitable[ToolResult]]) -> ToolResult | None:
        if self.over:
            raise asyncio.CancelledError
        self.calls.add(task := asyncio.create_task(self._run(work), name="holodeck-call"))
        task.add_done_callback(self._on_call_done)
        if self.is_let_off:
            return None
        self._awaited[task] = asyncio.get_running_loop().create_future()
        return await self._awaited[task]

    def let_off(self) -> None:
        """The calls go on without the backend, and another session of it will hear of them."""
        self.is_let_off = True
        while self._awaited:
            if not (result := self._awaited.popitem()[1]).done():
                result.set_result(None)

    async def record(self, result: ToolResult) -> None:
        clean = replace(result, call_id=storable(result.call_id), content=storable(result.content))
        await self._ask(Settle(self.turn.id, clean))

    async def park(
        self, call_id: str, child: Child, usage: Usage | None, requests: Sequence[ToolSuspended]
    ) -> None:
        self.let_off()
        await self._ask(Park(self, call_id, child, usage, requests))

    def waits_for_child(self) -> None:
        self._actor.tell(Delegated())

    async def a_call_settled(self) -> None:
        await self._settled.wait()

    async def abort(self, error: HoloDeckError) -> NoReturn:
        self.over = True
        self._actor.tell(Finished(self, error))
        while True:
            await asyncio.Future()  # The actor ends the turn, and cancels this.

    async def settle(self, result: ToolResult) -> None:
        await self.record(result)
        # With the last of a reply's results, the backend would ask the model again.
        if not (self.over or any(call.result is None for call in self.turn.log.calls.values())):
            try:
                await self.meter.check()
            except HoloDeckError as error:
                await self.abort(error)
            self.awaits_usage = bool(self.request) and not self.is_let_off

    def cancel_calls(self) -> None:
        self.over = True
        for task in self.calls:
            task.cancel()

    async def _run(self, work: Callable[[], Awaitable[ToolResult]]) -> ToolResult:
        turn_scope.set(self.scope)
        result = await work()
        if result.call_id not in self.handoffs:
            await self.settle(result)
        return result

    async def _ask(self, message: Settle | Park) -> None:
        with suppress(StoppedError):
            await self._actor.ask(message, PATIENCE)
        self._settled.set()
        self._settled.clear()

    def _on_call_done(self, task: asyncio.Task[ToolResult]) -> None:
        self.calls.discard(task)
        error = None if task.cancelled() else task.exception()
        # If nobody is left to hear of an error, the call's outcome is unknown.
        if (awaited := self._awaited.pop(task, None)) and not awaited.done():
            if task.cancelled():
                awaited.cancel()
            elif error:
                awaited.set_exception(error)
            else:
                awaited.set_result(task.result())
        if self.over:
            self._actor.tell(Wake())

    def _is_running(self, call_id: str) -> bool:
        call = self.turn.log.calls.get(storable(call_id))
        return call is not None and call.status == "running"

    def _count(self, text: str) -> None:
        self.output += len(text)
        if self.output > MAX_REPLY_CHARACTERS:
            raise BackendSessionError(ENDLESS_REPLY)

    def _note(self, reply: ModelReply) -> None:
        calls = tuple(_storable(c) for c in reply.calls if not nests_too_deeply(c.arguments))
        signature = reply.signature and replace(
            reply.signature, data=storable(reply.signature.data)
        )
        spent = self.meter.take_unrecorded()
        self.turn.note(
            ModelReplied(
                self.turn.id,
                time.time(),
                storable(reply.model),
                spent.tokens_used,
                reply.finish_reason,
                calls,
                signature,
                reply.structured,
                spent.cost_usd,
            )
        )
        self.finish_reason = reply.finish_reason


def _storable(call: ToolCall) -> ToolCall:
    arguments = call.arguments
    if not nests_too_deeply(arguments):  # The gate denies such a call, and keeps none of them.
        arguments = json.loads(storable(json.dumps(arguments, ensure_ascii=False)))
    return ToolCall(storable(call.id), storable(call.name), arguments)
