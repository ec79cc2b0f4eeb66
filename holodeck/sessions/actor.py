"""The session actor: the only writer of its journal, running one turn at a time.

It decides nothing. After each letter it asks `next_step` what the journal calls for, and does that.
It waits for the store but never for the backend, so it hears a cancel in mid-turn.
"""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any, cast

from actors import Actor, Done, Letter, Ref, Slot, SlotGranted, SlotNeeded, Stop
from holodeck.journal import admission
from holodeck.journal.endings import INTERRUPTION
from holodeck.journal.next_step import Begin, Close, Resume, Suspend, Wait, next_step
from holodeck.journal.records import TurnAccepted
from holodeck.journal.turn_log import TurnLog
from holodeck.messages.commands import ASLEEP, Cancel, Join, Read, Recover, Rename, Send, TurnStream
from holodeck.messages.errors import (
    RESTARTING,
    BackendCrashError,
    HoloDeckError,
    MailboxFullError,
    NotReadyError,
    SessionBusyError,
    StoreError,
)
from holodeck.messages.keys import family_of
from holodeck.messages.values import Ending, Failure
from holodeck.recordings.tape import join_tape
from holodeck.sessions import stored_turns
from holodeck.sessions.backend_slot import BackendSlot
from holodeck.sessions.journal import HeldElsewhereError, Journal
from holodeck.sessions.live_turn import LiveTurn
from holodeck.sessions.runner import TurnRunner
from holodeck.sessions.services import Services
from holodeck.sessions.signals import (
    Admit,
    CancelAndStop,
    Delegated,
    Finished,
    Lost,
    Park,
    SaveText,
    Settle,
    Stranded,
    SummaryDone,
    Wake,
)
from holodeck.sessions.summariser import Summariser
from holodeck.store import ConflictError, Key

MAX_WAITING = 32
SAVE_INTERVAL = 1.0
TOO_MANY_WAITING = f"{MAX_WAITING} messages already wait in this session. Send it again later."

Command = Send | Recover | Cancel | Join | Read | Rename
FromDriver = Admit | Settle | Park | Delegated | Finished | Lost
Signal = FromDriver | SummaryDone | SaveText | Wake | SlotGranted | SlotNeeded | Stop


class SessionActor(Actor[Command | Signal]):
    """Accepts a session's turns, and keeps a feed for each that is open."""

    def __init__(
        self, journal: Journal, supervisor: Ref[Any], own_slot: Slot[Key], services: Services
    ) -> None:
        super().__init__(capacity=MAX_WAITING + 1)
        self._key = journal.key
        self._journal = journal
        self._supervisor = supervisor
        self._own_slot = own_slot
        self._services = services
        self._ledger = services.ledger
        self._turns: dict[str, LiveTurn] = {}
        """The journal's open turns, once this actor holds them."""
        self._slot = BackendSlot(journal, self.ref, services)
        self._runner = TurnRunner(journal, self._slot, self.ref, services)
        self._summariser = Summariser(journal, self._slot, self.ref, services, self._count_summary)
        self._save_timer: asyncio.TimerHandle | None = None
        self._alarm: tuple[float, asyncio.TimerHandle] | None = None

    async def run(self) -> None:
        join_tape(family_of(self._key))
        cause: HoloDeckError = NotReadyError("The session stopped unexpectedly.")
        try:
            await super().run()
            cause = NotReadyError(RESTARTING)
        except HoloDeckError as error:
            cause = error
        finally:
            for turn in self._turns.values():
                turn.abandon(cause)
                self._services.running.discard(turn)
                self._ledger.release(self._key.owner, turn.id)
            if self._turns and not self._key.is_child:  # A child's parent tries it again.
                self._supervisor.tell(Stranded(self._key))
            self._set_alarm(None)
            await self._summariser.close()
            await self._runner.close()

    async def receive(self, letter: Letter[Command | Signal]) -> None:
        match message := letter.message:
            case Send() | Recover():
                await self._on_work(letter, message)
            case Admit():
                letter.reply(await self._runner.admit(message))
            case Settle():
                await self._runner.settle(message)
            case Park():
                await self._runner.park(message)
            case Delegated():
                self._own_slot.offer()
                self._runner.spare_backend(is_needed=False)
            case SlotNeeded():
                self._runner.spare_backend(is_needed=True)
            case SlotGranted():
                self._own_slot.on_granted()
            case SaveText():
                await self._save(message.turn_id)
            case Finished():
                await self._on_finished(message)
            case Cancel() | Join() | Read():
                await self._on_query(letter, message)
            case Rename():
                await self._on_rename(letter, message.title)
            case SummaryDone():
                await self._summariser.finish(message, holds_turns=bool(self._turns))
            case Lost():
                if message.driver is self._slot.driver and not self._turns:
                    self._slot.retire()
                    self._services.crashes.record(self._key)
                    self._supervisor.tell(Done(self._key, 0, worth_keeping=False))
            case Wake():
                self._set_alarm(None)
            case Stop():
                return await self._on_stop(cancel=isinstance(message, CancelAndStop))
            case _:
                self.unhandled(letter)
        letter.reply()
        return await self._advance()

    async def _advance(self) -> None:
        while self._turns:
            policy = self._runner.members[next(iter(self._turns.values())).log.agent].policy
            cut = self._runner.cut(summarising=self._summariser.is_running)
            match next_step(self._journal.conversation, policy, time.time(), cut):
                case Begin() | Resume() if not self._own_slot.is_held:
                    return self._own_slot.want()
                case Begin(turn_id) if await self._summariser.holds_up(self._turns[turn_id].log):
                    return None
                case Begin(turn_id):
                    if ending := await self._runner.begin(self._turns[turn_id]):
                        await self._end(turn_id, ending)
                case Resume(turn_id, attempt, model):
                    await self._runner.resume(self._turns[turn_id], attempt, model)
                case Suspend(turn_id):
                    await self._runner.refuse_handoffs(self._turns[turn_id])
                    await self._end(turn_id, "suspended")
                case Close(turn_id, failure):
                    log = self._turns[turn_id].log
                    if not await self._summariser.make_room(log, failure):
                        await self._end(turn_id, "failed", self._summariser.explained(log, failure))
                case Wait(until):
                    if self._own_slot.is_held and self._runner.only_waits_for_children:
                        await self._slot.await_retired()
                        self._own_slot.give_up()
                    return self._set_alarm(until)
        return self._set_alarm(None)

    # Taking on turns

    async def _on_work(self, letter: Letter[Command | Signal], work: Send | Recover) -> None:
        """Write first and load on a conflict, which spares a new or current journal any read."""
        had = len(self._turns)
        try:
            # A request that is only repeated must be known as such before it counts for a limit.
            looks_back = isinstance(work, Recover) or work.answers or work.parent or work.withdraws
            if looks_back or self._ledger.is_binding:
                await self._catch_up()
            try:
                stream = await self._take_on(work)
            except ConflictError:
                if self._turns:
                    raise
                await self._journal.wake()
                stream = await self._take_on(work)
            letter.reply(stream)
        except HoloDeckError as error:
            letter.fail(error)
        # The supervisor has counted this letter as one open turn.
        if (gained := len(self._turns) - had) != 1:
            self._supervisor.tell(Done(self._key, 1 - gained, self._slot.worth_keeping))
        if isinstance(work, Send) and work.on_busy == "interrupt" and gained:
            for turn_id in [*self._turns][:-1] if work.turn_id == [*self._turns][-1] else ():
                await self._end(turn_id, "cancelled")
        if isinstance(work, Send) and work.origin:
            await self._end_orphans(work.origin.turn_id)

    async def _end_orphans(self, parent_turn_id: str) -> None:
        """A parent runs one turn at a time, so nobody waits for what an earlier one asked."""
        for turn in list(self._turns.values()):
            if (origin := turn.log.accepted.origin) and origin.turn_id != parent_turn_id:
                await self._end(turn.id, "cancelled")

    async def _take_on(self, work: Send | Recover) -> TurnStream | None:
        journal = self._journal
        if journal.conversation.open and not self._turns:
            if not await journal.is_held_elsewhere():
                await self._take_over()
            elif isinstance(work, Send):
                await journal.reach_for(work)
                first = admission.repeated(journal.conversation, work, time.time())
                raise HeldElsewhereError(first.id if first else None)
        return await self._accept(work) if isinstance(work, Send) else None

    async def _take_over(self) -> None:
        if self._journal.conversation.open:
            await self._journal.take_over()
        for log in self._journal.conversation.open.values():
            turn = self._hold(log)
            if log.began:
                self._runner.adopt(turn)

    async def _accept(self, send: Send) -> TurnStream:
        journal, conversation = self._journal, self._journal.conversation
        await journal.reach_for(send)
        if first := admission.repeated(conversation, send, now := time.time()):
            return self._stream(first)
        if self._turns and send.on_busy == "reject":
            raise SessionBusyError("This session is running a turn.")
        if len(self._turns) > MAX_WAITING and send.on_busy == "enqueue":
            raise MailboxFullError(TOO_MANY_WAITING)
        batch = admission.acceptance(
            conversation,
            send,
            never_written=not journal.seq,
            now=now,
            process=journal.store.presence.me,
            resumable=self._services.policy.resume,
        )
        user = cast(TurnAccepted, batch[-1]).user
        batch = [*await self._services.recall.records(self._key.owner, user, conversation), *batch]
        # With nothing ahead of it and nothing to settle, the turn begins in the same write.
        parent = send.parent or conversation.head
        at_once = not (self._turns or conversation.waiting_calls(parent))
        at_once = at_once and not await self._summariser.concerns(parent)
        if at_once := at_once and not send.answers and self._own_slot.is_held:
            batch.append(self._runner.beginning(cast(TurnAccepted, batch[-1]), now))
        # The owner's limits hold up nobody else nor a withdrawal, and count a team's turn once.
        if not (send.decider or send.expires or send.origin or send.withdraws):
            await self._ledger.admit(self._key.owner, send.turn_id)
        try:
            await journal.commit(batch)
        except BaseException:
            self._ledger.release(self._key.owner, send.turn_id)
            raise
        turn = self._hold(conversation.turns[send.turn_id])
        turn.token = send.caller.token if send.caller else None
        if at_once:
            self._runner.start(turn)
        return turn

    def _hold(self, log: TurnLog) -> LiveTurn:
        is_first = self._journal.conversation.is_first(log.id)
        save_soon = partial(self._save_soon, log.id)
        turn = LiveTurn(log, is_first=is_first, on_unsaved=save_soon)
        self._turns[log.id] = turn
        if not log.accepted.origin:
            self._ledger.hold(self._key.owner, log.id)
        return turn

    # Looking at them

    async def _on_query(
        self, letter: Letter[Command | Signal], query: Cancel | Join | Read
    ) -> None:
        await self._catch_up()
        conversation = self._journal.conversation
        if conversation.open and not self._turns:
            # They are another process's, living or dead, which the host sees to.
            return letter.reply(ASLEEP)
        try:
            if isinstance(query, Read):
                going_on = list(self._turns)
                return letter.reply(await stored_turns.transcript(self._journal, query, going_on))
            log = await stored_turns.find(self._journal, query.turn_id)
        except HoloDeckError as error:  # Older turns that cannot be read are no harm to this one.
            return letter.fail(error)
        if isinstance(query, Join):
            letter.reply(self._stream(log) if log else None)
        elif log and not log.ending:
            await self._end(log.id, "cancelled")
        return None

    async def _on_rename(self, letter: Letter[Command | Signal], title: str) -> None:
        if not self._turns:
            return letter.reply(ASLEEP)  # The host writes it, and this actor catches up.
        try:
            return await self._journal.rename(title)
        except HoloDeckError as error:
            return letter.fail(error)

    async def _catch_up(self) -> None:
        if not self._turns:
            await self._journal.refresh()

    def _stream(self, log: TurnLog) -> TurnStream:
        return self._turns.get(log.id) or stored_turns.EndedTurn(self._journal.conversation, log)

    def _count_summary(self, done: int) -> None:
        """It is work like a turn's: the actor keeps its place, and a drain waits for it."""
        self._supervisor.tell(Done(self._key, done, self._slot.worth_keeping))

    # Timers

    def _save_soon(self, turn_id: str) -> None:
        if self._save_timer:
            self._save_timer.cancel()
        self._save_timer = self.ref.tell_later(SAVE_INTERVAL, SaveText(turn_id))

    async def _save(self, turn_id: str) -> None:
        if turn := self._turns.get(turn_id):
            with suppress(StoreError):  # The text goes with the next write.
                await turn.save(self._journal)

    def _set_alarm(self, until: float | None) -> None:
        if self._alarm and self._alarm[0] != until:
            self._alarm[1].cancel()
            self._alarm = None
        if until and not self._alarm:
            self._alarm = until, self.ref.tell_later(until - time.time(), Wake())

    # Ending them

    async def _on_finished(self, finished: Finished) -> None:
        if not (attempt := self._runner.running(finished.attempt)):
            return
        if not (finished.error or attempt.is_let_off):
            turn = attempt.turn
            await self._end(turn.id, "suspended" if turn.log.pending() else "completed")
            return
        if isinstance(finished.error, BackendCrashError):
            self._services.crashes.record(self._key)
        await self._runner.interrupt(finished.error)

    async def _on_stop(self, *, cancel: bool) -> None:
        """A turn that another process can resume stays open."""
        for turn in list(self._turns.values()):
            if cancel:
                await self._end(turn.id, "cancelled")
            elif turn.log.accepted.resumable and self._journal.outlasts_process:
                await self._save(turn.id)
            else:
                await self._end(turn.id, "interrupted", INTERRUPTION)
        self.stop()

    async def _end(self, turn_id: str, status: Ending, failure: Failure | None = None) -> None:
        await self._runner.end(self._turns[turn_id], status, failure)
        # No listener runs before the next await, so none can find the session still busy.
        self._services.running.discard(self._turns.pop(turn_id))
        if self._save_timer and not self._turns:
            self._save_timer.cancel()
        if status == "completed":
            self._services.crashes.forgive(self._key)
            # A child, or a conversation that is not stored, often has no next turn.
            if not (self._turns or self._key.is_child or self._key.is_unsaved):
                await self._summariser.start_if_due(turn_id)
        self._supervisor.tell(Done(self._key, 1, self._slot.worth_keeping))
