"""Makes a session's summaries in a task of its own, so that its actor goes on hearing commands."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from actors import Ref
from holodeck.backends.models import Models
from holodeck.backends.protocols import ModelReply, SessionState, TurnContext
from holodeck.backends.summary import ClosedGate, summarise
from holodeck.journal import summaries
from holodeck.journal.records import SummaryMade
from holodeck.journal.summaries import Bounds
from holodeck.journal.turn_log import TurnLog
from holodeck.messages.errors import (
    OUTAGES,
    BackendSessionError,
    ContextOverflowError,
    StoreError,
)
from holodeck.messages.exchange import ENDLESS_REPLY, MAX_REPLY_CHARACTERS, PastTurn
from holodeck.messages.values import Failure, Message, TokenUsage, storable
from holodeck.messages.views import Usage
from holodeck.sessions.backend_slot import BackendSlot
from holodeck.sessions.blobs import Contents
from holodeck.sessions.driver import as_holodeck_error
from holodeck.sessions.journal import Journal
from holodeck.sessions.services import Services
from holodeck.sessions.signals import SummaryDone
from holodeck.spend.meter import Meter
from holodeck.store import ConflictError

WINDOW_SHARE = 0.75
_SMALLEST_BOUND = Bounds(tokens=3000)
"""Below it, no model's window is worth the second that looking it up can take."""

log = logging.getLogger(__name__)


class Summariser:
    """No turn runs while it does. The actor hears `SummaryDone`, and passes that to `finish`."""

    def __init__(
        self,
        journal: Journal,
        slot: BackendSlot,
        actor: Ref[Any],
        services: Services,
        count_done: Callable[[int], None],
    ) -> None:
        self._count_done = count_done
        self._failure = ""
        """Why the latest summary could not be made, if it could not."""
        self._journal = journal
        self._slot = slot
        self._actor = actor
        self._services = services
        self._task: asyncio.Task[None] | None = None
        self._tried_after = ""
        """A summary that failed between two turns does not hold up the second."""
        self._failed_for = ""
        """Nor is one that failed for a full context tried again in that turn."""

    @property
    def is_running(self) -> bool:
        return self._task is not None

    async def concerns(self, after: str) -> bool:
        """Whether a child of this turn has a summary to wait for, or to tell of."""
        is_made = after in self._journal.conversation.summaries
        return self.is_running or is_made or await self._is_due(after)

    async def holds_up(self, turn: TurnLog) -> bool:
        return self.is_running or await self.start_if_due(turn.accepted.parent)

    async def start_if_due(self, after: str) -> bool:
        return await self._is_due(after) and await self._start(after)

    async def make_room(self, turn: TurnLog, failure: Failure) -> bool:
        """Start a summary, if the turn has overflowed the context and one could help."""
        conversation, after = self._journal.conversation, turn.accepted.parent
        if failure.kind != ContextOverflowError.__name__ or turn.id == self._failed_for:
            return False
        if after not in conversation.turns:
            return False
        self._failed_for, self._failure = turn.id, ""
        return summaries.could_make_room(conversation, turn) and await self._start(after)

    def explained(self, turn: TurnLog, failure: Failure) -> Failure:
        """The turn's failure, with why no summary made room for it."""
        if turn.id != self._failed_for or not self._failure:
            return failure
        message = f"{failure.message} No summary could be made: {self._failure}"
        return replace(failure, message=message)

    async def finish(self, done: SummaryDone, *, holds_turns: bool) -> None:
        self._task, self._failure = None, done.failure
        try:
            if done.summary:
                await self._store(done.summary, holds_turns)
        except (StoreError, ConflictError) as error:
            log.warning("A summary could not be stored, and nothing is lost: %s", error)
        self._count_done(1)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _is_due(self, after: str) -> bool:
        conversation = self._journal.conversation
        if after == self._tried_after or after in conversation.summaries:
            return False
        if after not in conversation.turns:
            return False
        return summaries.is_due(conversation, after, await self._bounds(after))

    async def _store(self, summary: SummaryMade, holds_turns: bool) -> None:
        if not holds_turns:
            await self._journal.refresh()
        conversation = self._journal.conversation
        # A write would take the conversation from another process that has begun a turn in it.
        if (holds_turns or not conversation.open) and summary.through in conversation.turns:
            await self._journal.commit([conversation.restated(summary)])
            self._failed_for = ""
            self._slot.retire()

    def _models(self, after: str) -> Models:
        members = self._services.members
        answering = self._journal.conversation.agent_at(after)
        return members[members.first_known(answering)].models

    async def _bounds(self, after: str) -> Bounds:
        models = self._models(after)
        model, tokens = models.agents[0].model, math.inf
        if model.provider == "anthropic":
            pass  # Its own compaction keeps the tokens down.
        elif models.history.summarise_at:
            tokens = models.history.summarise_at
        elif model.context_window or summaries.is_due(
            self._journal.conversation, after, _SMALLEST_BOUND
        ):
            tokens = WINDOW_SHARE * (await models.context_window() or math.inf)
        return Bounds(tokens, models.history.max_messages or math.inf)

    async def _start(self, after: str) -> bool:
        conversation, self._tried_after = self._journal.conversation, after
        if not (through := summaries.cut(conversation, after, await self._bounds(after))):
            return False
        turns = summaries.taken_in(conversation, after, through)
        if not any(turn.turn_id for turn in turns):
            return False
        models = self._models(after).summarisers
        if models.agents[0].model.provider == "anthropic":
            self._slot.retire()  # A session has room for one subprocess.
        work = self._run(models, turns, after, through)
        self._task = asyncio.create_task(work, name="holodeck-summary")
        self._count_done(-1)
        return True

    async def _run(
        self, models: Models, turns: Sequence[PastTurn], after: str, through: str
    ) -> None:
        services, key, summary, failure = self._services, self._journal.key, None, ""
        writer = _Writer(models, Meter(services.ledger, services.prices, key.owner, Usage()))
        try:
            await self._slot.await_retired()
            await services.ledger.check_budget(key.owner)
            contents = Contents(self._journal.store, key)
            messages: list[Message] = [
                await contents.message(message) for turn in turns for message in turn.messages
            ]
            text, spent = await summarise(messages, writer.ask), writer.meter.total
            summary = SummaryMade(
                after, through, text, time.time(), spent.tokens_used, spent.cost_usd, writer.model
            )
        except Exception as error:
            failure = str(as_holodeck_error(error))
            log.warning(
                "The conversation could not be summarised, and nothing is lost: %s", failure
            )
        finally:  # A backend can also raise a cancellation of its own.
            self._actor.tell(SummaryDone(summary, failure))


class _Writer:
    """Asks the first model that answers, and charges each request to the owner."""

    def __init__(self, models: Models, meter: Meter) -> None:
        self.meter = meter
        self.model = ""
        self._models = models

    async def ask(self, request: str) -> str:
        last = len(self._models.agents) - 1
        for number in range(last):
            with suppress(*OUTAGES):
                return await self._ask(number, request)
        return await self._ask(last, request)

    async def _ask(self, number: int, request: str) -> str:
        model, pieces, size, ending = self._models.agents[number].model, [], 0, "stop"
        if self._models.is_given and not number:
            request = f"{self._models.agents[0].instructions}\n\n{request}"
        async with self._models.session(number, SessionState()) as session:
            async for event in session.send_streaming(request, TurnContext(gate=ClosedGate())):
                if isinstance(event, str):
                    pieces.append(event)
                    if (size := size + len(event)) > MAX_REPLY_CHARACTERS:
                        raise BackendSessionError(ENDLESS_REPLY)
                elif isinstance(event, TokenUsage):
                    await self.meter.add(model, event)
                elif isinstance(event, ModelReply):
                    ending = event.finish_reason
        text, self.model = storable("".join(pieces)).strip(), model.name
        if ending != "stop" or not text:
            flaws = {"length": "was cut off at the limit of tokens", "refusal": "was a refusal"}
            raise BackendSessionError(f"The model's reply {flaws.get(ending, 'was empty')}.")
        return text
