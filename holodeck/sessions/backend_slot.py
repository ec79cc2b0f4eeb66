"""A session's one place for a backend session: reused while it fits, or else rebuilt."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import replace

from actors import Ref
from holodeck.backends.models import Models
from holodeck.backends.protocols import AgentSession, SessionState
from holodeck.journal.model_view import model_view
from holodeck.messages.exchange import PastTurn
from holodeck.sessions.attempt import Attempt
from holodeck.sessions.blobs import Contents, has_images
from holodeck.sessions.driver import Driver, Job
from holodeck.sessions.journal import Journal
from holodeck.sessions.services import Services
from holodeck.sessions.signals import Lost


class BackendSlot:
    """Holds the session's driver, and those that are still closing."""

    def __init__(self, journal: Journal, actor: Ref[Any], services: Services) -> None:
        self.driver: Driver | None = None
        self._journal = journal
        self._models = services.models
        """Those of the agent that answered last."""
        self._actor = actor
        self._crashes = services.crashes
        self._reusable_for: object = None
        """The driver is reused only if the next turn has this parent, agent, tools and memory."""
        self._has_images = False
        self._retired: list[Driver] = []

    @property
    def worth_keeping(self) -> bool:
        """An idle session holds no image: it is cheaper to read them again."""
        return self.driver is not None and not (self._has_images and self._models.holds_images)

    @property
    def _recalled(self) -> str:
        return recalled.text if (recalled := self._journal.conversation.recalled) else ""

    def run(self, attempt: Attempt, models: Models, model: int) -> None:
        log = attempt.turn.log
        self._models = models
        request, contents = log.accepted, Contents(self._journal.store, self._journal.key)
        tools = request.client_tools, models, models.tools_revision, self._recalled
        if self.driver and self._reusable_for == (request.parent, tools):
            job = Job(attempt, request.message, (), contents)
        else:
            self.retire()
            view = model_view(self._journal.conversation, log.id)
            self.driver = Driver(self._actor, self._session(model, view.history))
            self._has_images = any(has_images(m) for turn in view.history for m in turn.messages)
            job = Job(attempt, view.message, view.outstanding, contents)
        self._has_images |= has_images(job.message)
        self._reusable_for = (log.id, tools)
        self.driver.run(job)

    def saw_images(self) -> None:
        self._has_images = True

    def retire(self) -> None:
        if self.driver:
            self.driver.stop()
            self._retired.append(self.driver)
            self.driver = None

    async def await_retired(self) -> None:
        """A session has one slot, so its next subprocess waits for the last to be gone."""
        while self._retired:
            await (driver := self._retired[0]).stopped()
            if driver in self._retired:
                self._retired.remove(driver)

    @asynccontextmanager
    async def _session(
        self, model: int, history: Sequence[PastTurn]
    ) -> AsyncIterator[AgentSession]:
        """This runs in the driver's task."""
        lost = Lost(self.driver)
        await self.await_retired()
        if backoff := self._crashes.backoff(self._journal.key):
            await asyncio.sleep(backoff)
        conversation = self._journal.conversation
        state = SessionState(
            await self._filled(history),
            on_lost=lambda: self._actor.tell(lost),
            recalled=self._recalled,
            taken_call_ids=(*conversation.suspended, *conversation.call_ids),
        )
        async with self._models.session(model, state) as session:
            yield session

    async def _filled(self, history: Sequence[PastTurn]) -> list[PastTurn]:
        contents = Contents(self._journal.store, self._journal.key)
        return [
            replace(turn, messages=[await contents.message(each) for each in turn.messages])
            for turn in history
        ]
