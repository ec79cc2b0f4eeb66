"""The session actor: the only writer of its journal, running one turn at a time.

It waits for the store but never for the backend, so it hears a cancel in mid-turn. Text goes from
the driver straight to the turn's feed; everything else comes through this mailbox.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from actors import Actor, Letter, Ref
from holodeck.backends.protocols import AgentSession, SessionState, TurnContext, Verdict
from holodeck.journal import admission, gate
from holodeck.journal.records import BackendSaved
from holodeck.journal.turn_log import INTERRUPTION
from holodeck.messages.commands import Cancel, Join, Read, Send
from holodeck.messages.errors import (
    BackendCrashError,
    HoloDeckError,
    MailboxFullError,
    NotReadyError,
    SessionBusyError,
)
from holodeck.messages.events import ToolFinished, TurnEnded
from holodeck.messages.values import Ending, Failure, ToolCall
from holodeck.sessions.callbacks import Callbacks
from holodeck.sessions.driver import Driver, Job
from holodeck.sessions.journal import Journal
from holodeck.sessions.live_turn import EndedTurn, LiveTurn, TurnStream
from holodeck.sessions.shared_backend import SharedBackend
from holodeck.sessions.signals import (
    PATIENCE,
    Admit,
    Crashed,
    Finished,
    Lost,
    MayOpen,
    SaveText,
    Settle,
    Settled,
    Spent,
    Stop,
)
from holodeck.store import ConflictError, Key
from holodeck.telemetry import Telemetry

MAX_WAITING = 32
SAVE_INTERVAL = 1.0
TOO_MANY_WAITING = f"{MAX_WAITING} messages already wait in this session. Send it again later."

Inbound = Send | Cancel | Join | Read | Admit | Settle | Finished | Lost | SaveText | Stop


@dataclass(frozen=True, slots=True)
class Services:
    """What all the sessions of a runtime share."""

    backend: SharedBackend
    callbacks: Callbacks
    telemetry: Telemetry
    window: int | None


@dataclass(slots=True)
class _Turn:
    send: Send
    live: LiveTurn
    began_at: float | None = None
    approved: Sequence[ToolCall] = ()
    spent: Spent = field(default_factory=Spent)
    calls_began_at: dict[str, float] = field(default_factory=dict)
    retry_at: int | None = None
    """The position at which a crash can still be retried unseen."""


class SessionActor(Actor[Inbound]):
    def __init__(
        self, key: Key, journal: Journal, supervisor: Ref[Any], services: Services
    ) -> None:
        super().__init__(capacity=MAX_WAITING + 1)
        self._key = key
        self._journal = journal
        self._supervisor = supervisor
        self._services = services
        self._turns: dict[str, _Turn] = {}
        """The running turn, then those that wait, in order of arrival."""
        self._driver: Driver | None = None
        self._driver_fits: object = None
        """The parent and client's tools of a turn that the driver could go on with."""
        self._retired: list[Driver] = []
        self._save_timer: asyncio.TimerHandle | None = None
        instruments = services.telemetry.instruments
        self._span = instruments.session(key.id) if instruments else None

    async def run(self) -> None:
        cause: HoloDeckError = NotReadyError("The session stopped unexpectedly.")
        try:
            await super().run()
        except HoloDeckError as error:
            cause = error
        finally:
            for turn in self._turns.values():
                turn.live.abandon(cause)
            self._retire_driver()
            await self._await_retired()
            if self._span:
                self._span.end()

    async def receive(self, letter: Letter[Inbound]) -> None:
        match message := letter.message:
            case Send():
                await self._on_send(letter, message)
            case Admit():
                letter.reply(await self._admit(message))
            case Settle():
                await self._settle(message)
            case SaveText() if turn := self._turns.get(message.turn_id):
                await turn.live.commit(self._journal)
            case Finished() if turn := self._turns.get(message.turn_id):
                await self._on_finished(turn, message.error)
            case Cancel() if turn := self._turns.get(message.turn_id or self._running_id):
                await self._end(turn, "cancelled")
            case Join():
                await self._catch_up()
                await self._journal.close_abandoned(live=self._turns)
                letter.reply(self._stream(message.turn_id or self._running_id or None))
            case Read():
                await self._catch_up()
                letter.reply(self._journal.conversation.transcript(list(self._turns)))
            case Lost() if message.driver is self._driver and not self._turns:
                self._retire_driver()
                self._supervisor.tell(Crashed(self._key))
            case Stop():
                await self._end_all(list(self._turns.values()), message.status)
                self.stop()
        letter.reply()
        while self._turns and (first := self._turns[self._running_id]).began_at is None:
            await self._begin(first)

    @property
    def _running_id(self) -> str:
        return next(iter(self._turns), "")

    async def _catch_up(self) -> None:
        if not self._turns:
            await self._journal.refresh()

    def _stream(self, turn_id: str | None) -> TurnStream | None:
        if turn_id and (turn := self._turns.get(turn_id)):
            return turn.live
        return EndedTurn.find(self._journal.conversation, turn_id)

    # Accepting turns

    async def _on_send(self, letter: Letter[Inbound], send: Send) -> None:
        earlier, is_repeat = list(self._turns.values()), send.turn_id in self._turns
        try:
            letter.reply(await self._accept_afresh(send))
        except HoloDeckError as error:
            letter.fail(error)
        if is_repeat or send.turn_id not in self._turns:
            self._supervisor.tell(Settled(self._key, self._driver is not None))
        elif send.on_busy == "interrupt":
            await self._end_all(earlier, "cancelled")

    async def _accept_afresh(self, send: Send) -> TurnStream | None:
        """Write first and load on a conflict, which spares a new or current journal any read."""
        if send.answers or send.parent:
            await self._catch_up()
        try:
            return await self._accept(send)
        except ConflictError:
            if self._turns:
                raise
        await self._journal.load()
        return await self._accept(send)

    async def _accept(self, send: Send) -> TurnStream | None:
        journal, conversation = self._journal, self._journal.conversation
        await journal.close_abandoned(live=self._turns)
        if first := admission.repeated(conversation, send):
            return self._stream(first.id)
        if self._turns and send.on_busy == "reject":
            raise SessionBusyError("This session is running a turn.")
        if len(self._turns) > MAX_WAITING and send.on_busy == "enqueue":
            raise MailboxFullError(TOO_MANY_WAITING)
        await journal.commit(
            admission.acceptance(conversation, send, never_written=not journal.seq)
        )
        live = LiveTurn(
            conversation.turns[send.turn_id],
            is_first=conversation.is_first(send.turn_id),
            on_unsaved=partial(self._save_soon, send.turn_id),
        )
        self._turns[send.turn_id] = _Turn(send, live)
        return live

    # Running them

    async def _begin(self, turn: _Turn) -> None:
        turn.began_at = time.monotonic()
        if self._span:
            turn.live.span = self._span.turn(turn.live.log, turn.send.traceparent)
        self._services.callbacks.started(turn.send.message.content if turn.send.message else "")
        opening = admission.opening(self._journal.conversation, turn.live.log)
        await turn.live.commit(self._journal, opening.events)
        if opening.asks_model:
            turn.approved, turn.retry_at = opening.approved, turn.live.position
            self._drive(turn)
        else:
            await self._end(turn, "suspended" if opening.events else "cancelled")

    def _drive(self, turn: _Turn) -> None:
        send, log = turn.send, turn.live.log
        if not self._driver or self._driver_fits != (log.accepted.parent, send.client_tools):
            self._retire_driver()
            self._driver = self._new_driver(turn)
        self._driver_fits = (log.id, send.client_tools)
        text, files = (send.message.content, send.message.files) if send.message else ("", ())
        context = TurnContext(files, send.context, send.client_tools, turn.approved)
        self._driver.run(Job(turn.live, text, context, turn.spent))

    def _new_driver(self, turn: _Turn) -> Driver:
        approved = [call.id for call in turn.approved]
        history = self._journal.conversation.history(turn.live.id, approved)
        state = SessionState(history, self._services.window, lambda: self.ref.tell(Lost(driver)))
        driver = Driver(self.ref, partial(self._open_backend, state))
        return driver

    async def _open_backend(self, state: SessionState) -> AgentSession:
        """This runs in the driver's task."""
        await self._await_retired()
        if backoff := await self._supervisor.ask(MayOpen(self._key), PATIENCE):
            await asyncio.sleep(backoff)
        return await (await self._services.backend.get()).create_session(state)

    def _retire_driver(self) -> None:
        if self._driver:
            self._driver.stop()
            self._retired.append(self._driver)
            self._driver = None

    async def _await_retired(self) -> None:
        """A session has one slot, so its next subprocess waits for the last to be gone."""
        while self._retired:
            await (driver := self._retired[0]).stopped()
            if driver in self._retired:
                self._retired.remove(driver)

    def _save_soon(self, turn_id: str) -> None:
        if self._save_timer:
            self._save_timer.cancel()
        self._save_timer = self.ref.tell_later(SAVE_INTERVAL, SaveText(turn_id))

    async def _admit(self, admit: Admit) -> Verdict:
        if not (turn := self._turns.get(admit.turn_id)):
            return gate.TURN_OVER
        verdict, events = gate.decide(
            turn.live.log,
            admit.call,
            admit.needs,
            approved=turn.approved,
            attended=turn.send.attended,
        )
        await turn.live.commit(self._journal, events)
        turn.calls_began_at.setdefault(admit.call.id, time.monotonic())
        return verdict

    async def _settle(self, settle: Settle) -> None:
        turn, result = self._turns.get(settle.turn_id), settle.result
        if turn and (call := turn.live.log.calls.get(result.call_id)) and call.status == "running":
            duration = round(time.monotonic() - turn.calls_began_at[call.id], 3)
            finished = ToolFinished(
                settle.turn_id, 0, call.id, call.name, result.content, result.is_error, duration
            )
            await turn.live.commit(self._journal, [finished])

    # Ending them

    async def _on_finished(self, turn: _Turn, error: HoloDeckError | None) -> None:
        if error is None:
            return await self._end(turn, "suspended" if turn.live.log.pending() else "completed")
        if isinstance(error, BackendCrashError):
            self._supervisor.tell(Crashed(self._key))
            if turn.live.position == turn.retry_at:
                turn.retry_at, turn.spent.checkpoint = None, None
                self._retire_driver()
                return self._drive(turn)
        turn.live.error = error
        return await self._end(turn, "failed", Failure.of(error))

    async def _end_all(self, turns: list[_Turn], status: Ending) -> None:
        for turn in turns:
            await self._end(turn, status, INTERRUPTION if status == "interrupted" else None)

    async def _end(self, turn: _Turn, status: Ending, failure: Failure | None = None) -> None:
        live, spent, elapsed = turn.live, turn.spent, 0.0
        if turn.began_at is not None:
            elapsed = round(time.monotonic() - turn.began_at, 4)
            if status != "completed":
                self._retire_driver()
        ending = TurnEnded(live.id, 0, status, spent.usage, elapsed, failure)
        saved = [BackendSaved(live.id, spent.checkpoint.data)] if spent.checkpoint else []
        await live.commit(self._journal, live.log.closing(ending), also=saved)
        # No listener runs before the next await, so none can find the session still busy.
        del self._turns[live.id]
        self._supervisor.tell(Settled(self._key, self._driver is not None, status == "completed"))
        if turn.began_at is not None:
            if self._save_timer:
                self._save_timer.cancel()
            self._services.callbacks.completed(live.log.reply)
