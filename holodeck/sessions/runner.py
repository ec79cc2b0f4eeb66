"""Carries out the steps of a session's running turn, for its actor: each is one commit."""

import asyncio
import logging
import time
from typing import Any

from msgspec.structs import replace

from actors import Ref
from holodeck.journal import admission, endings, gate, user_view
from holodeck.journal.model_view import model_view
from holodeck.journal.next_step import Cut
from holodeck.journal.records import (
    BackendSaved,
    CallFinished,
    Reasoned,
    Rewound,
    TextSaid,
    TurnBegan,
    TurnClosed,
    TurnEntry,
)
from holodeck.messages.errors import HoloDeckError
from holodeck.messages.exchange import Verdict
from holodeck.messages.values import Ending, Failure
from holodeck.messages.views import Usage
from holodeck.sessions.attempt import Attempt
from holodeck.sessions.backend_slot import BackendSlot
from holodeck.sessions.call_scope import CallScope
from holodeck.sessions.journal import Journal
from holodeck.sessions.live_turn import LiveTurn
from holodeck.sessions.services import Services
from holodeck.sessions.signals import Admit, Settle
from holodeck.spend.meter import Meter
from holodeck.tools.approval import is_waived

CALL_DEADLINE = 0.5
"""Seconds that a stopping actor waits for the calls that it has cancelled."""

log = logging.getLogger(__name__)


class TurnRunner:
    """Holds the running turn's latest attempt, and why that was cut, if it was."""

    def __init__(
        self, journal: Journal, slot: BackendSlot, actor: Ref[Any], services: Services
    ) -> None:
        self._journal = journal
        self._slot = slot
        self._actor = actor
        self._services = services
        self._attempt: Attempt | None = None
        self._cut: tuple[Failure, float] | None = None
        self._error: HoloDeckError | None = None
        self._cancelled_calls: set[asyncio.Task[Any]] = set()
        instruments = services.telemetry.instruments
        self._span = instruments.session(journal.key.id) if instruments else None

    def cut(self) -> Cut | None:
        return self._cut and Cut(*self._cut, bool(self._attempt and self._attempt.calls))

    def turn_of(self, attempt: object) -> LiveTurn | None:
        """Its turn, unless the attempt is a thing of the past."""
        return self._attempt.turn if self._attempt and attempt is self._attempt else None

    async def begin(self, turn: LiveTurn) -> Ending | None:
        """Settle the calls that earlier turns left. If that is all, says how the turn ends."""
        self._announce(turn)
        opening = admission.opening(self._journal.conversation, turn.log)
        await turn.commit(self._journal, [*opening.records, TurnBegan(turn.id, time.time())])
        if not opening.asks_model:
            return "suspended" if opening.records else "cancelled"
        self._drive(turn, model=0)
        return None

    def start(self, turn: LiveTurn) -> None:
        """Run a turn whose beginning was stored with its acceptance."""
        self._announce(turn)
        self._drive(turn, model=0)

    def adopt(self, turn: LiveTurn) -> None:
        """Take up a turn that a dead process had begun."""
        self._announce(turn)
        self._slot.retire()
        # The backoff counts from the last attempt, so the time that a restart took is part of it.
        self._cut = endings.INTERRUPTION, turn.log.began.at if turn.log.began else 0

    async def fail(self, error: HoloDeckError) -> None:
        """The attempt has failed. What follows is for `next_step` to say, from all that it said."""
        self._slot.retire()
        self._cut, self._error = (Failure.of(error), time.time()), error
        if self._attempt:
            await self._attempt.turn.save(self._journal)

    async def resume(self, turn: LiveTurn, attempt: int, model: int) -> None:
        if self._error:
            log.warning("Turn %s goes on after a failure: %s", turn.id, self._error)
        if turn.span and self._cut:
            turn.span.on_attempt(attempt, model, self._cut[0].code)
        said = any(isinstance(record, TextSaid | Reasoned) for record in turn.log.loose_end())
        if self._attempt:
            await self._charge_cut_request(self._attempt)
        spent = self._attempt.meter.take_unrecorded() if self._attempt else Usage()
        await turn.commit(
            self._journal,
            [
                *([Rewound(turn.id, 0)] if said else []),
                *(endings.unknown(call) for call in turn.log.running() if not call.rerun),
                TurnBegan(turn.id, time.time(), attempt, model, spent.tokens_used, spent.cost_usd),
            ],
        )
        self._drive(turn, model)

    async def admit(self, admit: Admit) -> Verdict:
        attempt, call = self._attempt, admit.call
        if not attempt or attempt is not admit.attempt or attempt.over:
            return gate.TURN_OVER
        needs, rule = admit.needs, None
        if needs == "approval" and (rule := self._services.models.approval_rule(call.name)):
            needs = None if is_waived(rule.unless, call.arguments) else needs
        verdict, records = gate.decide(
            self._journal.conversation,
            attempt.turn.log,
            call,
            needs,
            rerun=admit.rerun,
            admitted=attempt.admitted,
            rule=rule,
            now=time.time(),
        )
        await attempt.turn.commit(self._journal, records)
        attempt.admitted.setdefault(call.id, time.monotonic())
        return verdict

    async def settle(self, settle: Settle) -> None:
        attempt, result = self._attempt, settle.result
        if not attempt or attempt.turn.id != settle.turn_id:
            return
        call = attempt.turn.log.calls.get(result.call_id)
        if not (call and call.status == "running" and call.id in attempt.admitted):
            return
        if result.images:
            self._slot.saw_images()
        finished = CallFinished(
            settle.turn_id,
            0,
            call.id,
            call.name,
            result.content,
            result.is_error,
            round(time.monotonic() - attempt.admitted[call.id], 3),
            result.outcome_unknown,
            result.images,
            time.time(),
            sources=result.sources,
        )
        await attempt.turn.commit(self._journal, [finished])

    async def end(self, turn: LiveTurn, status: Ending, failure: Failure | None) -> None:
        """End the running turn, or one that waits."""
        began, ending = turn.log.began, endings.as_recorded(turn.log, status, failure)
        ledger, owner = self._services.ledger, self._journal.key.owner
        saved: list[TurnEntry] = []
        if began:
            ending = replace(ending, execution_time=_elapsed(turn.log.began_at))
            turn.error = self._error if self._cut and failure is self._cut[0] else None
            # The next turn tries the agent's own model again.
            if status != "completed" or began.model:
                self._slot.retire()
            if attempt := self._let_go():
                await self._charge_cut_request(attempt)
                ending = self._with_spend(ending, attempt)
                ledger.charge(owner, attempt.model.name, Usage(turns=1))
                if attempt.checkpoint:
                    saved.append(BackendSaved(turn.id, attempt.checkpoint.data))
        ledger.release(owner, turn.id)
        if ledger.is_binding:  # Whoever hears of the ending may ask again at once, on any node.
            await ledger.flush(owner)
        await turn.commit(self._journal, [*saved, *endings.closing(turn.log, ending)])
        if began:
            self._services.callbacks.completed(lambda: user_view.reply(turn.log))

    async def close(self) -> None:
        self._let_go()
        self._slot.retire()
        await self._slot.await_retired()
        if self._cancelled_calls:
            await asyncio.wait(self._cancelled_calls, timeout=CALL_DEADLINE)
        if self._span:
            self._span.end()

    def _announce(self, turn: LiveTurn) -> None:
        request = turn.log.accepted
        if self._span:
            turn.span = self._span.turn(turn.log, request.traceparent)
        self._services.running.add(turn)
        self._services.callbacks.started(request.message.content if request.message else "")

    def _drive(self, turn: LiveTurn, model: int) -> None:
        self._let_go()
        services, key = self._services, self._journal.key
        services.prices.look_up(asked := services.models.agents[model].model)
        meter = Meter(services.ledger, services.prices, key.owner, turn.log.spent)
        scope = CallScope(key, self._journal.conversation, turn, meter)
        self._attempt = Attempt(self._actor, turn, asked, meter, scope)
        self._slot.run(self._attempt, model)

    def _with_spend(self, ending: TurnClosed, attempt: Attempt) -> TurnClosed:
        total = attempt.meter.total
        is_priced = total.tokens_used.total_tokens or self._services.prices.is_known(attempt.model)
        return replace(
            ending,
            tokens_used=total.tokens_used,
            finish_reason=attempt.finish_reason if ending.status == "completed" else None,
            cost_usd=total.cost_usd if is_priced else None,
            model=attempt.model.name,
        )

    async def _charge_cut_request(self, attempt: Attempt) -> None:
        if attempt.output and self._services.ledger.has_budget:
            view = model_view(self._journal.conversation, attempt.turn.id)
            messages = [*(m for turn in view.history for m in turn.messages), view.message]
            read = len(self._services.models.agents[0].instructions) + sum(
                len(m.content) + sum(len(call.result or "") for call in m.tool_calls)
                for m in filter(None, messages)
            )
            await attempt.meter.add_unreported(attempt.model, read, attempt.output)

    def _let_go(self) -> Attempt | None:
        attempt, self._attempt, self._cut, self._error = self._attempt, None, None, None
        if attempt:
            attempt.cancel_calls()
            for task in attempt.calls:
                self._cancelled_calls.add(task)
                task.add_done_callback(self._cancelled_calls.discard)
        return attempt


def _elapsed(since: float) -> float:
    return max(round(time.time() - since, 4), 0.0)
