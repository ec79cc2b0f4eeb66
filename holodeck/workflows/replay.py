"""A workflow's function, held against its run's journal.

The function is given one result at a time, in the journal's order, and runs until all its branches
wait again. That is so the first time too, so a race always has the same winner. A step that the
journal lacks may start only once the function has asked for all that the journal has.
"""

import asyncio
import contextvars
import heapq
import zlib
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from holodeck.journal.gate import Terms
from holodeck.journal.records import CallFinished, Waiting
from holodeck.journal.runs import RunLog
from holodeck.journal.workflows import Past, step_of
from holodeck.messages.errors import WorkflowError
from holodeck.messages.values import Attachment, File, ToolCall, ToolResult
from holodeck.workflows.loop import Loop, SpinningError

Fetch = Callable[[str, str], Awaitable[bytes]]
"""Reads a blob, given its digest and a name for it."""


@dataclass(slots=True, eq=False)
class Ask:
    """One try at a step, for which the function waits."""

    call: ToolCall
    terms: Terms | None = None
    """None for a tool of the agent file, which has its own."""
    work: Callable[[ToolCall], Awaitable[ToolResult]] | None = None
    files: tuple[Attachment | File, ...] = ()


class Replay:
    def __init__(self, run: RunLog, sleep: Callable[[float], Coroutine[Any, Any, None]]) -> None:
        self.run = run
        self.past = Past(run)
        self.to_start: dict[str, Ask] = {}
        self.abandoned: set[str] = set()
        """The calls that the journal has, and for which the function no longer waits."""
        self.main: asyncio.Task[Any] | None = None
        self.error: BaseException | None = None
        """What has stopped the function from outside."""
        seed = zlib.crc32(run.id.encode())
        self._loop = Loop(sleep, seed)  # type: ignore[abstract]  # It has no I/O, on purpose.
        self._asked: dict[str, tuple[Ask, asyncio.Future[CallFinished]]] = {}
        self._claimed: set[str] | None = set()
        """The steps that it has asked for, until it has caught up with the journal."""
        self._due: list[tuple[int, str]] = []
        self._unheard: dict[str, list[Ask]] = {}
        """By name, the waits for an event that were given up once they had begun."""
        self.is_over = False

    @property
    def raised(self) -> BaseException | None:
        """The error with which the function has ended, if it has."""
        main = self.main
        return main.exception() if main and main.done() and not main.cancelled() else None

    def begin(self, function: Coroutine[Any, Any, Any]) -> None:
        # It can outlast the turn, so it must not keep the turn's context alive.
        self.main = self._loop.create_task(function, context=contextvars.Context())

    async def ask(self, ask: Ask) -> CallFinished:
        """The function's side: wait for a call's result."""
        result, call_id = self._loop.create_future(), ask.call.id
        if self.is_over:  # A `finally` waits here, until it is cancelled in its turn.
            return await result  # type: ignore[no-any-return]
        self._asked[call_id] = ask, result
        if self._claimed is not None:
            self._claimed.add(step_of(call_id))
        if ended := self.past.results.get(call_id):
            heapq.heappush(self._due, (ended[0], call_id))
        else:
            self.to_start[call_id] = ask
        try:
            return await result  # type: ignore[no-any-return]
        except asyncio.CancelledError:
            if ask.terms and ask.terms.needs == "event" and call_id in self.past.calls:
                self._unheard.setdefault(ask.call.name, []).append(ask)
            raise
        finally:
            del self._asked[call_id]
            self.to_start.pop(call_id, None)
            if call_id in self.past.calls and call_id not in self.past.results:
                self.abandoned.add(call_id)

    async def left_over(self, name: str) -> CallFinished | None:
        """Such an event that came to a branch just as it lost a race, and so was never read."""
        while given_up := self._unheard.get(name):
            given_up.remove(first := min(given_up, key=lambda a: self.past.calls[a.call.id][0]))
            if not (ended := await self.ask(first)).is_error:
                return ended
        return None

    def take_up(self, call_id: str) -> None:
        """The call's wait is over, so it goes through the gate again."""
        if asked := self._asked.get(call_id):
            self.to_start[call_id] = asked[0]

    async def catch_up(self, fetch: Fetch) -> None:
        """Give the function all that the journal has. Raises if its code does not fit that."""
        has_caught_up = self._claimed is None  # Until then, it may yet ask for any wait.
        for record in self.past.read_on():
            if isinstance(record, CallFinished) and record.call_id in self._asked:
                heapq.heappush(self._due, (self.past.results[record.call_id][0], record.call_id))
            elif has_caught_up and type(record) is Waiting and record.call_id not in self._asked:
                self.abandoned.add(record.call_id)
        whole: CallFinished | None = None
        while cut := await _outside_any_task(self._advance, whole):
            whole = replace(cut, result=(await fetch(cut.digest, cut.name)).decode(), digest="")
        if (claimed := self._claimed) is not None:
            self._claimed = None
            new = [ask.call for ask in self.to_start.values() if ask.call.id not in self.past.calls]
            if misfit := self.past.misfit(claimed, new):
                raise WorkflowError(misfit + self._how_it_ended())
            self.abandoned.update(c for c in self.run.waits if self.past.is_unclaimed(c, claimed))

    async def stop(self, error: BaseException) -> None:
        self.error = error
        await _outside_any_task(self.close)

    def close(self) -> None:
        """End all its tasks. No step starts from here on. Call it outside any task."""
        self.is_over = True
        self._loop.cancel_all()
        self.to_start.clear()

    def _advance(self, whole: CallFinished | None) -> CallFinished | None:
        """Gives the next result instead, if that is in a blob."""
        while not self.is_over:
            try:
                self._loop.run_ready()
            except SpinningError:
                self.error = WorkflowError("The workflow runs in a circle, and waits for nothing.")
            if self.error or (self.main and self.main.done()):
                self.close()
            elif not self._due:
                break
            elif not (asked := self._asked.get(call_id := self._due[0][1])):
                heapq.heappop(self._due)
            else:
                ended = self.past.results[call_id][1]
                if ended.digest and not (whole and whole.call_id == call_id):
                    return ended
                heapq.heappop(self._due)
                asked[1].set_result(whole if whole and ended.digest else ended)
        return None

    def _how_it_ended(self) -> str:
        error = self.raised
        return f" The code raised {type(error).__name__} on the way." if error else ""


async def _outside_any_task(function: Callable[..., Any], *arguments: Any) -> Any:
    loop = asyncio.get_running_loop()
    done = loop.create_future()

    def call() -> None:
        if not done.cancelled():
            try:
                done.set_result(function(*arguments))
            except Exception as error:
                done.set_exception(error)

    loop.call_soon(call)
    return await done
