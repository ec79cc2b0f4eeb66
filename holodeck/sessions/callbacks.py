"""Calls an embedder's callbacks, sync or async, without letting them hold up or fail a turn."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from holodeck.journal import user_view
from holodeck.messages.views import Reply, Started
from holodeck.seam import Interceptor
from holodeck.turns.turn import Turn

T = TypeVar("T")

log = logging.getLogger(__name__)


class Callbacks(Interceptor):
    def __init__(
        self,
        on_start: Callable[[Started], object] | None,
        on_complete: Callable[[Reply], object] | None,
    ) -> None:
        self._on_start = on_start
        self._on_complete = on_complete
        self._tasks: set[asyncio.Task[None]] = set()

    def on_begin(self, turn: Turn) -> None:
        goes_on = turn.log.began and turn.log.pause
        if self._on_start and not (turn.key.is_child or goes_on):
            message = turn.log.accepted.message
            started = Started(message.content if message else "")
            started.run_id, started.turn_id = turn.log.run.id, turn.id
            started.owner, started.session_id = turn.key.owner, turn.key.id
            self._call(self._on_start, started)

    def on_end(self, turn: Turn) -> None:
        if self._on_complete and not turn.key.is_child:
            self._call(self._on_complete, user_view.reply(turn.key, turn.log))

    async def close(self, timeout: float) -> None:
        if self._tasks:
            _, overdue = await asyncio.wait(self._tasks, timeout=timeout)
            for task in overdue:
                task.cancel()
            await asyncio.gather(*overdue, return_exceptions=True)

    def _call(self, callback: Callable[[T], object], value: T) -> None:
        try:
            outcome = callback(value)
        except Exception:
            log.exception("A callback failed.")
            return
        if inspect.isawaitable(outcome):
            task = asyncio.create_task(_finish(outcome))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)


async def _finish(outcome: Awaitable[object]) -> None:
    try:
        await outcome
    except Exception:
        log.exception("A callback failed.")
