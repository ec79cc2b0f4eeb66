"""Runs one hook within its deadline, and says what it did."""

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio

from holodeck.config import Agent
from holodeck.config.hooks import Hook
from holodeck.journal.records import HookRan
from holodeck.messages.callers import ToolContext, revised
from holodeck.messages.errors import Blocked, BudgetExceededError, HookError
from holodeck.messages.values import HookOutcome, HookRun, storable
from holodeck.tools.function.tool import call_contained
from holodeck.tools.logs import log_failure
from holodeck.turns.turn import Turn

T = TypeVar("T")

DEADLINE = 30.0
_LONGEST_REASON = 2000

log = logging.getLogger(__name__)


class BadVerdictError(Exception):
    """What is wrong with a hook's answer, in our words, which quote nothing of it."""


@dataclass(frozen=True, slots=True)
class LoadedHook:
    agent: Agent
    config: Hook
    function: Callable[..., Any]
    """A policy's is its `Judge`."""
    resources: Callable[[], Any]
    """Those of the agent whose file names it."""

    async def call(self, *values: Any, context: ToolContext, read: Callable[[Any], T]) -> T | None:
        """What the function returns, as `read` takes it. Raises `Blocked` or `HookError`."""
        context = revised(context, resources=self.resources())

        async def work() -> T | None:
            value = await call_contained(self.function, *values, context)
            return None if value is None else read(value)

        return await self.guarded(work)

    async def guarded(self, work: Callable[[], Awaitable[T]]) -> T:
        """The error's own text may quote what the hook saw, so only a debug log has it."""
        what = f"The {self.config.when} hook {self.config.name}"
        try:
            with anyio.move_on_after(DEADLINE) as limit:
                value = await work()
            # A coroutine that blocks the loop returns late, and is never cancelled.
            if not limit.cancelled_caught and anyio.current_time() <= limit.deadline:
                return value
            problem = f"it took more than {DEADLINE:g} s"
        except Blocked as blocked:
            if self.config.when != "instructions":
                reason = storable(str(blocked)).strip()[:_LONGEST_REASON]
                raise Blocked(reason or "This was blocked.") from None
            problem = "it raised Blocked, which is for the other hooks"
        except BudgetExceededError:
            raise
        except BadVerdictError as error:
            problem = str(error)
        except Exception as error:
            log_failure(log, what, error, self.agent)
            raise HookError(f"{what} failed: {type(error).__name__}.") from None
        log.warning("%s failed: %s.", what, problem)
        raise HookError(f"{what} failed: {problem}.")

    def ran(self, since: float, outcome: HookOutcome, text: str = "", call_id: str = "") -> HookRun:
        took = round(time.time() - since, 4)
        return HookRun(self.config.when, self.config.name, outcome, since, took, text, call_id)


async def noted(
    turn: Turn, hook: LoadedHook, work: Awaitable[T | None], before: object, call_id: str = ""
) -> T | None:
    """The hook's new value, if it differs from `before`. The journal and the span are told."""
    since = time.time()
    try:
        value = await work
    except (Blocked, HookError) as error:
        outcome: HookOutcome = "blocked" if isinstance(error, Blocked) else "failed"
        note(turn, hook.ran(since, outcome, str(error), call_id))
        raise
    value = None if value == before else value
    note(turn, hook.ran(since, "passed" if value is None else "changed", call_id=call_id))
    return value


def note(turn: Turn, run: HookRun) -> None:
    turn.feed.note(HookRan(turn.id, run))
    if turn.feed.span:
        turn.feed.span.on_hook(run)


def read_text(value: object) -> str:
    if not isinstance(value, str):
        raise BadVerdictError(f"it returned {type(value).__name__}, and not text or None")
    return storable(str(value))
