"""What a session does next. Going on after a turn and waking after a crash are the same question.

It is asked of the oldest open turn, and the first row that fits is the answer.

| The turn                                                   | Step                      |
|------------------------------------------------------------|---------------------------|
| There is none                                              | Wait                      |
| has not begun                                              | Begin                     |
| has had its `turn_timeout`                                 | Close                     |
| is running                                                 | Wait                      |
| let its backend off, and a call is still running           | Wait                      |
| let its backend off, and a call waits for an answer        | Suspend                   |
| let its backend off                                        | Resume, as the same try   |
| overflowed the context, and a summary is being made        | Wait                      |
| overflowed the context, and a summary has been made        | Resume                    |
| was cut and may be tried again, but a call is still running | Wait                      |
| was cut and may be tried again                             | Wait a backoff, or Resume |
| found its provider away before any text, with a fallback   | Resume on that model      |
| failed in any other way                                    | Close                     |
"""

from typing import Self

from msgspec import Struct

from holodeck.config.schema import Agent
from holodeck.journal.conversation import Conversation
from holodeck.journal.endings import INTERRUPTION
from holodeck.journal.records import TextSaid, TurnBegan
from holodeck.journal.turn_log import TurnLog
from holodeck.messages import errors
from holodeck.messages.values import Failure

FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 4.0
RESUMED_TURN_TIMEOUT = 7200.0

_CRASH = errors.BackendCrashError.__name__
_CUTS = {_CRASH, errors.BrokenReplyError.__name__, INTERRUPTION.kind}
_OUTAGES = {kind.__name__ for kind in errors.OUTAGES}


class Policy(Struct, frozen=True):
    """What the agent file says of turns that are cut off."""

    resume: bool = False
    attempts: int = 3
    window: float = 3600
    turn_timeout: float | None = None
    fallbacks: int = 0

    @classmethod
    def of(cls, agent: Agent) -> Self:
        execution = agent.execution
        resume = execution.recovery == "resume"
        return cls(
            resume,
            execution.recovery_attempts,
            execution.recovery_window,
            execution.turn_timeout or (RESUMED_TURN_TIMEOUT if resume else None),
            len(agent.model.fallback),
        )


class Cut(Struct, frozen=True):
    """Why the turn's latest attempt is no longer running. A dead process is an `INTERRUPTION`."""

    failure: Failure | None
    """None if the backend was let off, for a handoff or so as not to wait for a child."""
    at: float
    calls_running: bool = False
    """This process is still running some of its calls."""
    summarising: bool = False


class Begin(Struct, frozen=True):
    turn_id: str


class Resume(Struct, frozen=True):
    turn_id: str
    attempt: int
    model: int


class Suspend(Struct, frozen=True):
    turn_id: str


class Close(Struct, frozen=True):
    turn_id: str
    failure: Failure


class Wait(Struct, frozen=True):
    until: float | None = None
    """When to ask again, if nothing happens sooner."""


def next_step(
    conversation: Conversation, policy: Policy, now: float, cut: Cut | None = None
) -> Begin | Resume | Suspend | Close | Wait:
    if not (log := next(iter(conversation.open.values()), None)):
        return Wait()
    if not (began := log.began):
        return Begin(log.id)
    deadline = log.began_at + policy.turn_timeout if policy.turn_timeout else None
    if deadline and now >= deadline:
        reason = f"The turn took more than {policy.turn_timeout:g} s (execution.turn_timeout)."
        return Close(log.id, Failure.of(errors.BackendTimeoutError(reason, retriable=False)))
    if not cut:
        return Wait(deadline)
    if not cut.failure:
        if cut.calls_running:
            return Wait(deadline)
        return Suspend(log.id) if log.pending() else Resume(log.id, began.attempt, began.model)
    if cut.summarising:
        return Wait(deadline)
    if log.has_more_room and cut.failure.kind == errors.ContextOverflowError.__name__:
        return Resume(log.id, began.attempt, began.model)
    if _may_retry(log, began, policy, cut.failure):
        if cut.calls_running:
            return Wait(deadline)
        if now < (ready := cut.at + _backoff(log, began)):
            return Wait(ready)
        return Resume(log.id, began.attempt + 1, min(began.model, policy.fallbacks))
    if _may_fall_back(log, began, policy, cut.failure):
        return Resume(log.id, began.attempt, began.model + 1)
    return Close(log.id, cut.failure)


def why_not_resumed(
    conversation: Conversation, log: TurnLog, policy: Policy, now: float
) -> Failure | None:
    """The ending of an open turn whose process has died, or None if the turn goes on."""
    if not (policy.resume and log.accepted.resumable):
        return INTERRUPTION
    if now - conversation.active_at > policy.window:
        reason = f"That was over {policy.window:g} s ago (execution.recovery_window)."
    elif log.began and log.began.attempt >= policy.attempts:
        reason = f"It has had its {policy.attempts} attempts (execution.recovery_attempts)."
    else:
        return None
    return Failure.of(errors.NotReadyError(f"{INTERRUPTION.message} {reason}"))


def _may_retry(log: TurnLog, began: TurnBegan, policy: Policy, failure: Failure) -> bool:
    if log.accepted.resumable:
        return failure.kind in _CUTS and began.attempt < policy.attempts
    # Without recovery, a crash is tried again once, and only if nobody can tell.
    return failure.kind == _CRASH and began.attempt == 1 and not log.acted


def _backoff(log: TurnLog, began: TurnBegan) -> float:
    doubled = FIRST_BACKOFF * 2.0 ** min(began.attempt - 1, 10)
    return min(doubled, LONGEST_BACKOFF) if log.accepted.resumable else 0.0


def _may_fall_back(log: TurnLog, began: TurnBegan, policy: Policy, failure: Failure) -> bool:
    # A fallback that cannot start, for want of a key, must not hide the ones after it.
    cannot_start = began.model > 0 and failure.kind == errors.BackendInitError.__name__
    return (
        began.model < policy.fallbacks
        and (failure.kind in _OUTAGES or cannot_start)
        and not log.running()
        and not any(isinstance(record, TextSaid) for record in log.loose_end())
    )
