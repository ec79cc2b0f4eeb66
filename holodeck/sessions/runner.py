"""Carries out the steps of a session's running turn, for its actor: each is one commit."""

import asyncio
import logging
import time
from functools import partial
from typing import Any

from msgspec.structs import replace

from actors import Ref
from holodeck.journal import admission, endings, gate, summaries, team, user_view
from holodeck.journal.next_step import Cut
from holodeck.journal.records import (
    BackendSaved,
    CallFinished,
    HandedOff,
    Reasoned,
    Rewound,
    SummaryAnnounced,
    SummaryMade,
    TextSaid,
    TurnAccepted,
    TurnBegan,
    TurnClosed,
    TurnEntry,
)
from holodeck.messages.errors import HoloDeckError
from holodeck.messages.exchange import Compaction, Verdict
from holodeck.messages.values import Ending, Failure, storable
from holodeck.messages.views import Usage
from holodeck.sessions.attempt import Attempt
from holodeck.sessions.backend_slot import BackendSlot
from holodeck.sessions.call_scope import CallScope
from holodeck.sessions.journal import Journal
from holodeck.sessions.live_turn import LiveTurn
from holodeck.sessions.members import Members
from holodeck.sessions.services import Services
from holodeck.sessions.shared_state import SharedState
from holodeck.sessions.signals import Admit, Park, Settle
from holodeck.sessions.teamwork import Teamwork
from holodeck.spend.meter import Meter, TeamSpend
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
        self._began_with: Members | None = None
        self._attempt: Attempt | None = None
        self._teamwork: Teamwork | None = None
        self._state = SharedState(dict)
        self._cut: tuple[Failure | None, float] | None = None
        self._error: HoloDeckError | None = None
        self._cancelled_calls: set[asyncio.Task[Any]] = set()
        instruments = services.telemetry.instruments
        self._span = instruments.session(journal.key.id) if instruments else None

    @property
    def members(self) -> Members:
        """A reload does not reach a turn that has begun."""
        return self._began_with or self._services.members

    def cut(self, *, summarising: bool) -> Cut | None:
        calls_running = bool(self._attempt and self._attempt.calls)
        return self._cut and Cut(*self._cut, calls_running, summarising)

    def running(self, attempt: object) -> Attempt | None:
        """The attempt, unless it has been cut or is a thing of the past."""
        return self._attempt if attempt is self._attempt and not self._cut else None

    @property
    def only_waits_for_children(self) -> bool:
        return bool(self._cut and self._teamwork and self._teamwork.children)

    def beginning(self, request: TurnAccepted, now: float) -> TurnBegan:
        before = self._journal.conversation.agent_at(request.parent)
        agent = self.members.first_known(before, _asked_of(request))
        return TurnBegan(request.turn_id, now, agent=agent)

    async def begin(self, turn: LiveTurn) -> Ending | None:
        """Settle the calls that earlier turns left. If that is all, says how the turn ends."""
        self._announce(turn)
        opening = admission.opening(self._journal.conversation, turn.log)
        began = self.beginning(turn.log.accepted, time.time())
        await turn.commit(self._journal, [*opening.records, began, *self._news(turn)])
        if not opening.asks_model:
            return "suspended" if turn.log.pending() else "cancelled"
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

    async def interrupt(self, error: HoloDeckError | None) -> None:
        """The backend has failed, or was let off. What follows is for `next_step` to say."""
        self._slot.retire()
        self._cut, self._error = (Failure.of(error) if error else None, time.time()), error
        if self._attempt:
            self._attempt.over = True
            await self._attempt.turn.save(self._journal)

    def spare_backend(self, *, is_needed: bool) -> None:
        """While the turn waits for a child, let its backend go if that takes another's place."""
        if self._attempt and self._teamwork and self._teamwork.children:
            log = self._attempt.turn.log
            model = log.began.model if log.began else 0
            if is_needed or self.members[log.agent].models.is_rationed(model):
                self._attempt.let_off()

    async def resume(self, turn: LiveTurn, attempt: int, model: int) -> None:
        if self._error:
            log.warning("Turn %s goes on after a failure: %s", turn.id, self._error)
        if turn.span and self._cut and self._cut[0]:
            turn.span.on_attempt(attempt, self._cut[0].code)
        said = any(isinstance(record, TextSaid | Reasoned) for record in turn.log.loose_end())
        if self._attempt and self._cut and self._cut[0] and self._attempt.output:
            await self._estimate_request(self._attempt)
        spent = self._attempt.meter.take_unrecorded() if self._attempt else Usage()
        handoff = self._handoff(turn)
        asked, now = _asked_of(turn.log.accepted), time.time()
        successor = next((each.agent for each in handoff if isinstance(each, HandedOff)), None)
        agent = self.members.first_known(successor, turn.log.agent, asked)
        model = model if agent == turn.log.agent else 0
        await turn.commit(
            self._journal,
            [
                *([Rewound(turn.id, 0)] if said else []),
                *(endings.unknown(call) for call in turn.log.running() if not call.rerun),
                *handoff,
                TurnBegan(turn.id, now, attempt, model, spent.tokens_used, spent.cost_usd, agent),
                *self._news(turn),
            ],
        )
        self._drive(turn, model)

    async def admit(self, admit: Admit) -> Verdict:
        attempt, call = self._attempt, admit.call
        if not attempt or attempt is not admit.attempt or attempt.over:
            return gate.TURN_OVER
        needs, rule, member = admit.needs, None, self.members[attempt.turn.log.agent]
        if needs == "approval" and (rule := member.models.approval_rule(call.name)):
            needs = None if is_waived(rule.unless, call.arguments) else needs
        verdict, records = gate.decide(
            self._journal.conversation,
            attempt.turn.log,
            call,
            needs,
            rerun=admit.rerun,
            rejoins=admit.rerun and member.delegates_with(call.name),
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
        if not (call and call.status == "running" and (call.agent or call.id in attempt.admitted)):
            return
        child, usage = attempt.children.pop(call.id, (None, None))
        now = time.monotonic()
        if result.images:
            self._slot.saw_images()
        content, state = self._state.settle(result.content)
        finished = CallFinished(
            settle.turn_id,
            0,
            call.id,
            call.name,
            content,
            result.is_error,
            round(now - attempt.admitted.get(call.id, now), 3),
            result.outcome_unknown,
            result.images,
            time.time(),
            sources=result.sources,
            child=child,
            usage=usage,
            state=state,
        )
        await attempt.turn.commit(self._journal, [finished])
        if usage:
            attempt.meter.include(usage)

    async def park(self, park: Park) -> None:
        if (attempt := self._attempt) and attempt is park.attempt:
            child = park.call_id, park.child, park.usage, park.requests
            records = team.parked(attempt.turn.log, *child, time.time())
            await attempt.turn.commit(self._journal, records)
            attempt.meter.include(park.usage or Usage())

    async def refuse_handoffs(self, turn: LiveTurn) -> None:
        """The turn is about to be suspended."""
        await turn.commit(self._journal, self._handoff(turn))

    async def end(self, turn: LiveTurn, status: Ending, failure: Failure | None) -> None:
        """End the running turn, or one that waits."""
        began, ending = turn.log.began, endings.as_recorded(turn.log, status, failure)
        ledger, owner = self._services.ledger, self._journal.key.owner
        saved: list[TurnEntry] = []
        summary = None
        if began:
            ending = replace(ending, execution_time=_elapsed(turn.log.began_at))
            turn.error = self._error if self._cut and failure is self._cut[0] else None
            # The next turn tries the agent's own model again.
            if status != "completed" or began.model or not self._keeps_backend(turn):
                self._slot.retire()
            teamwork = self._teamwork
            is_uncounted = self._attempt and self._is_uncounted(self._attempt, status)
            if attempt := self._let_go():
                if teamwork:
                    await teamwork.cancel()
                if is_uncounted:
                    await self._estimate_request(attempt)
                ending = self._with_spend(ending, attempt)
                if not turn.log.accepted.origin:
                    ledger.charge(owner, attempt.model.name, Usage(turns=1))
                if attempt.checkpoint:
                    saved.append(BackendSaved(turn.id, attempt.checkpoint.data))
                if attempt.compaction:
                    saved.append(SummaryAnnounced(turn.id, 0))
                    summary = self._summary_of(turn, attempt.compaction, ending.model)
        ledger.release(owner, turn.id)
        if ledger.is_binding:  # Whoever hears of the ending may ask again at once, on any node.
            await ledger.flush(owner)
        await turn.commit(self._journal, [*saved, *endings.closing(turn.log, ending)], summary)
        if began:
            self._began_with = None
        if began and not turn.log.accepted.origin:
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
        self._began_with = self._services.members
        if not request.origin:
            self._services.callbacks.started(request.message.content if request.message else "")

    def _news(self, turn: LiveTurn) -> list[SummaryAnnounced]:
        return summaries.announcement(self._journal.conversation, turn.log)

    def _summary_of(self, turn: LiveTurn, compaction: Compaction, model: str | None) -> SummaryMade:
        conversation, text = self._journal.conversation, storable(compaction.text)
        through = summaries.cut_of_backend(conversation, turn.log, compaction.kept)
        made = SummaryMade(turn.id, through, text, time.time(), model=model, by_backend=True)
        return conversation.restated(made)

    def _handoff(self, turn: LiveTurn) -> list[TurnEntry]:
        return team.handed_off(turn.log, self._attempt.handoffs) if self._attempt else []

    def _keeps_backend(self, turn: LiveTurn) -> bool:
        origin, models = turn.log.accepted.origin, self.members[turn.log.agent].models
        return (not origin or origin.remembered) and not models.is_rationed(0)

    def _drive(self, turn: LiveTurn, model: int) -> None:
        self._let_go()
        services, key = self._services, self._journal.key
        conversation, log = self._journal.conversation, turn.log
        member = self.members[log.agent]
        services.prices.look_up(asked := member.models.agents[model].model)
        if turn.span:
            turn.span.on_asking(asked)
        shared = own_limits = None
        if log.agent:
            origin, own_limits = log.accepted.origin, member.agent.limits.per_turn
            top, spent = (origin.top_turn_id, origin.spent) if origin else (log.id, log.spent)
            shared = services.team_spend.setdefault(top, TeamSpend(spent))
        meter = Meter(services.ledger, services.prices, key.owner, log.spent, shared, own_limits)
        self._attempt = attempt = Attempt(self._actor, turn, asked, meter)
        self._teamwork = Teamwork(key, conversation, attempt, services)
        memory = services.recall.memory(key.owner, log.accepted.user)
        attempt.scope = scope = CallScope(key, conversation, turn, meter, self._teamwork, memory)
        self._state = scope.state
        attempt.note_request = partial(member.requests.note, self._journal, turn)
        self._slot.run(attempt, member.models, model)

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

    async def _estimate_request(self, attempt: Attempt) -> None:
        log, asked = attempt.turn.log, attempt.request
        briefing = asked.instructions + asked.tools if asked else ""
        briefing = briefing or self.members[log.agent].agent.instructions
        prompt = summaries.request_size(self._journal.conversation, log, briefing)
        await attempt.meter.add_estimate(attempt.model, prompt, attempt.output)
        attempt.output, attempt.awaits_usage = 0, False

    def _is_uncounted(self, attempt: Attempt, status: Ending) -> bool:
        """A provider charges for a request that was abandoned, but not for one that it refused."""
        if status in ("completed", "suspended"):
            is_metered = attempt.request or self._services.ledger.has_budget
            return bool(is_metered and attempt.output and not attempt.has_usage)
        return bool(attempt.output or (attempt.awaits_usage and not self._cut))

    def _let_go(self) -> Attempt | None:
        attempt, self._attempt, self._cut, self._error = self._attempt, None, None, None
        self._teamwork, self._state = None, SharedState(dict)
        if attempt:
            attempt.cancel_calls()
            for task in attempt.calls:
                self._cancelled_calls.add(task)
                task.add_done_callback(self._cancelled_calls.discard)
        return attempt


def _asked_of(request: TurnAccepted) -> str | None:
    return request.origin.agent if request.origin else None


def _elapsed(since: float) -> float:
    return max(round(time.time() - since, 4), 0.0)
