"""The rows of `next_step`'s table, in its order."""

import pytest

from holodeck.journal.next_step import (
    Begin,
    Close,
    Cut,
    Detach,
    Drive,
    Expire,
    GiveUpSlot,
    Leave,
    Pause,
    Policy,
    Release,
    Situation,
    Summarise,
    Take,
    Wait,
    may_summarise,
    next_step,
    why_not_resumed,
)
from holodeck.journal.records import SummaryMade, TakenOver
from holodeck.journal.steps import INTERRUPTION
from holodeck.journal.summaries import Bounds
from holodeck.messages import errors
from holodeck.messages.commands import START
from holodeck.messages.values import Failure
from tests.journal.histories import (
    T0,
    asked,
    began,
    chatted,
    finished,
    folded,
    goes_on,
    origin,
    paused,
    replied,
    resolved,
    said,
    started,
    suspended_on,
    waiting,
)

NOW = T0 + 10
CRASH, BROKEN, AWAY, NO_KEY, REFUSED, FULL = (
    Failure.of(kind("why"))
    for kind in (
        errors.BackendCrashError,
        errors.BrokenReplyError,
        errors.ProviderUnavailableError,
        errors.BackendInitError,
        errors.BackendSessionError,
        errors.ContextOverflowError,
    )
)
DONE = chatted("z", START)
RUNNING = [asked("a"), began("a")]
PLAIN = [asked("a", resumable=False), began("a")]
UNAWAITED = [asked("a", background=True), began("a")]
SECOND = [*DONE, asked("a", "z"), began("a")]
CALLING = [replied("a", "c"), started("a", "c")]
CALLED = [said("a", "Looking."), *CALLING, finished("a", "c")]
ASKING = [*RUNNING, replied("a", "c"), waiting("a", "c")]
OVERDUE = suspended_on("c", expires_at=NOW)
ANSWERED = [*suspended_on("c", "e"), goes_on("b", "a"), resolved("b", "c")]
HALF_DONE = [*ANSWERED, began("b"), started("b", "c", resumed=True), finished("b", "c")]
WITHDRAWING = [goes_on("b", "a", withdraws=True), resolved("b", "c", "withdrawn")]
WITHDRAWN = [*WITHDRAWING, started("b", "c", resumed=True), finished("b", "c"), began("b")]
QUEUED = [*RUNNING, paused("a", "queue", attempt=2, model=1)]
IN_OUTAGE = [*UNAWAITED, paused("a", "outage", until=NOW + 5)]
YIELDED = [*RUNNING, *CALLING, paused("a", "children")]
SUMMARY = SummaryMade("z", "z", "Gist", T0)

DUE, ENDED = Bounds(messages=1), Cut(None, NOW)
AGAIN, FALLBACK, TIMED = Begin(1, 0), Policy(fallbacks=1), Policy(turn_timeout=60)


def row(records, step, policy=Policy(), failure=None, at=T0, **seen):  # noqa: B008
    """Unless it is said otherwise, the turn has a place. A `failure` has cut it, `at` that time."""
    cut = {"cut": Cut(failure, at)} if failure else {}
    return records, policy, Situation(**{"place": "held"} | cut | seen), step


def failed(failure):
    return Close("failed", failure)


ROWS = {
    "a wait is due": row(OVERDUE, Expire()),
    "even during a summary": row(OVERDUE, Expire(), is_summarising=True),
    "or a later run": row([*OVERDUE, asked("b", "a"), began("b")], Expire(), is_driven=True),
    "but a message may end it first": row([*OVERDUE, asked("b", "a")], Begin()),
    "a running turn wakes for it": row(
        [*suspended_on("c", expires_at=NOW + 5), asked("b", "a"), began("b")],
        Wait(NOW + 5),
        TIMED,
        is_driven=True,
    ),
    "a resting session leaves it to the row": row(suspended_on("c", expires_at=NOW + 5), Wait()),
    "a summary is being made": row([*DONE, asked("a", "z")], Wait(), is_summarising=True),
    "a summary is due": row(DONE, Summarise("z", "z"), place="spare", bounds=DUE),
    "none is due": row(DONE, Release(), place="spare", bounds=Bounds(messages=2)),
    "it has been made": row([*DONE, SUMMARY], Release(), place="spare", bounds=Bounds(0, 0)),
    "it has been tried": row(DONE, Release(), place="spare", bounds=DUE, summary_tried="z"),
    "a child makes none ahead": row(
        DONE, Release(), place="spare", bounds=DUE, summarises_ahead=False
    ),
    "nor does a suspended run": row(suspended_on("c"), Release(), place="spare", bounds=DUE),
    "the next turn takes its own place": row([*DONE, asked("a", "z")], Release(), place="spare"),
    "nothing is open": row(DONE, Wait(), place="none"),
    "a child's agent has left": row(
        [asked("a", origin=origin())],
        failed(Failure.of(errors.ConfigError("billing is no longer part of the team."))),
    ),
    "it is still there": row([asked("a", origin=origin())], Begin(), Policy(team=("t", "billing"))),
    "the oldest begins": row([asked("a"), asked("b", "a")], Begin()),
    "after a summary": row([*DONE, asked("a", "z")], Summarise("z", "z"), bounds=DUE),
    "which needs a place too": row([*DONE, asked("a", "z")], Take(), bounds=DUE, place="none"),
    "it asks for a place": row([asked("a")], Take(), place="none"),
    "one is coming": row([asked("a")], Wait(), place="coming"),
    "none is to be had": row([asked("a")], Pause("queue", Begin()), place="denied"),
    "it is queued": row([asked("a"), paused("a", "queue")], Wait(), place="denied"),
    "with nobody waiting": row(
        [asked("a"), paused("a", "queue")], Leave(), place="denied", is_awaited=False
    ),
    "its place has come": row(QUEUED, Begin(2, 1)),
    "a withdrawal needs none": row([*suspended_on("c"), *WITHDRAWING], Begin(), place="denied"),
    "a pause stops the clock": row(QUEUED, Begin(2, 1), Policy(turn_timeout=5)),
    "and is not counted later": row(
        [*RUNNING, paused("a", "queue", at=T0 - 100), began("a")],
        Wait(T0 + 105),
        Policy(turn_timeout=5),
        is_driven=True,
    ),
    "only waits are left": row(HALF_DONE, Close("suspended")),
    "one of two is withdrawn": row([*suspended_on("c", "e"), *WITHDRAWN], Close("suspended")),
    "the last is": row([*suspended_on("c"), *WITHDRAWN], Close("cancelled")),
    "it has begun": row(RUNNING, Drive()),
    "with a call to run": row([*ANSWERED, began("b")], Drive()),
    "or one yet to start": row([*RUNNING, replied("a", "c", "e"), waiting("a", "c")], Drive()),
    "an answer comes": row([*ASKING, resolved("a", "c")], Detach(), is_driven=True),
    "children need its slot": row(RUNNING, Detach(), is_driven=True, should_yield=True),
    "it is detached already": row(
        RUNNING, Wait(), is_driven=True, should_yield=True, is_detached=True
    ),
    "it runs": row([*RUNNING, asked("b", "a")], Wait(), is_driven=True),
    "until its timeout": row(RUNNING, Wait(T0 + 60), TIMED, is_driven=True),
    "paused, with a slot": row(IN_OUTAGE, GiveUpSlot(), has_spare_slot=True),
    "paused, and awaited": row(IN_OUTAGE, Wait(NOW + 5)),
    "paused, and not": row(IN_OUTAGE, Leave(), is_awaited=False),
    "the pause is over": row([*UNAWAITED, paused("a", "outage", until=NOW)], AGAIN),
    "and it needs a place": row(
        [*UNAWAITED, paused("a", "outage", until=NOW)], Take(), place="none"
    ),
    "children work on": row(YIELDED, Wait(), calls=1, should_yield=True, is_awaited=False),
    "only other calls do": row(YIELDED, AGAIN, calls=1),
    "the children are done": row([*YIELDED, finished("a", "c")], AGAIN),
    "one has come to wait": row([*YIELDED, waiting("a", "c", "agent")], Close("suspended")),
    "they were a dead process's": row([*YIELDED, waiting("a", "e")], AGAIN),
    "an answer comes meanwhile": row(
        [*YIELDED, waiting("a", "e"), resolved("a", "e")], AGAIN, calls=1, should_yield=True
    ),
    "no backend, and an answer": row([*ASKING, resolved("a", "c")], AGAIN, cut=ENDED, calls=1),
    "no backend, and children": row(
        [*RUNNING, *CALLING], Pause("children", AGAIN), cut=ENDED, calls=1, should_yield=True
    ),
    "no backend, and calls": row([*RUNNING, *CALLING], Wait(), cut=ENDED, calls=1),
    "no backend, and waits": row(ASKING, Close("suspended"), cut=ENDED),
    "it had more to say": row(
        [*RUNNING, began("a", 2, 1)], Begin(2, 1), cut=ENDED, is_detached=True
    ),
    "it has said all": row(RUNNING, Close("completed"), cut=ENDED),
    "another run's waits are no matter": row(
        [*suspended_on("c"), asked("b", "a"), began("b")], Close("completed"), cut=ENDED
    ),
    "an overflow, and a summary": row([*SECOND, SUMMARY], AGAIN, failure=FULL),
    "an overflow, and room to make": row(SECOND, Summarise("z", "a"), failure=FULL),
    "an overflow, and none": row(RUNNING, failed(FULL), failure=FULL),
    "the summary came to nothing": row(
        SECOND,
        failed(Failure.of(errors.ContextOverflowError("why No summary could be made: 503"))),
        failure=FULL,
        summary_tried="a",
        summary_failure="503",
    ),
    "its process died": row(RUNNING, Begin(2, 0), failure=INTERRUPTION),
    "its subprocess did": row([*RUNNING, *CALLED], Begin(2, 0), failure=CRASH),
    "its stream broke": row([*RUNNING, said("a", "Ha")], Begin(2, 0), failure=BROKEN),
    "a call is awaited": row([*RUNNING, *CALLING], Wait(), failure=CRASH, calls=1),
    "it backs off": row(RUNNING, Wait(NOW + 0.25), failure=CRASH, at=NOW),
    "twice as long": row([*RUNNING, began("a", 2)], Wait(NOW + 0.5), failure=CRASH, at=NOW),
    "no fourth attempt": row([*RUNNING, began("a", 3)], failed(CRASH), failure=CRASH),
    "its model has left the file": row([*RUNNING, began("a", 1, 1)], Begin(2, 0), failure=CRASH),
    "off: a crash unseen": row(PLAIN, Begin(2, 0), failure=CRASH, at=NOW),
    "off: only once": row([*PLAIN, began("a", 2)], failed(CRASH), failure=CRASH),
    "off: a crash seen": row([*PLAIN, said("a", "H")], failed(CRASH), failure=CRASH),
    "off: a broken stream": row(PLAIN, failed(BROKEN), failure=BROKEN),
    "a fallback": row(PLAIN, Begin(1, 1), FALLBACK, AWAY),
    "also after a call": row([*PLAIN, *CALLED], Begin(1, 1), FALLBACK, AWAY),
    "not during one": row([*PLAIN, *CALLING], failed(AWAY), FALLBACK, AWAY),
    "not after text": row([*PLAIN, said("a", "H")], failed(AWAY), FALLBACK, AWAY),
    "not for a refusal": row(PLAIN, failed(REFUSED), FALLBACK, REFUSED),
    "not for a missing key": row(PLAIN, failed(NO_KEY), FALLBACK, NO_KEY),
    "none is left": row([*PLAIN, began("a", 1, 1)], failed(AWAY), FALLBACK, AWAY),
    "one cannot start": row([*PLAIN, began("a", 1, 1)], Begin(1, 2), Policy(fallbacks=2), NO_KEY),
    "an outage, and nobody waits": row(UNAWAITED, Pause("outage", AGAIN, NOW + 1), failure=AWAY),
    "longer the next time": row(
        [*IN_OUTAGE, began("a")], Pause("outage", AGAIN, NOW + 2), failure=AWAY
    ),
    "unless a reply came between": row(
        [*IN_OUTAGE, began("a"), *CALLED], Pause("outage", AGAIN, NOW + 1), failure=AWAY
    ),
    "back on its own model": row(
        [*UNAWAITED, began("a", 1, 1)], Pause("outage", AGAIN, NOW + 1), FALLBACK, AWAY
    ),
    "not past the window": row([*IN_OUTAGE, began("a")], failed(AWAY), Policy(window=11), AWAY),
    "an outage, and somebody does": row(RUNNING, failed(AWAY), failure=AWAY),
    "a refusal": row(UNAWAITED, failed(REFUSED), failure=REFUSED),
}


@pytest.mark.parametrize(("records", "policy", "seen", "step"), ROWS.values(), ids=ROWS)
def test_the_next_step(records, policy, seen, step):
    assert next_step(folded(*records), policy, NOW, seen) == step


@pytest.mark.parametrize(
    "seen", [Situation(is_driven=True), Situation(cut=Cut(CRASH, T0), calls=1)]
)
def test_a_turn_past_its_timeout_is_closed_with_the_name_of_the_setting(seen):
    step = next_step(folded(*RUNNING), Policy(turn_timeout=5), NOW, seen)

    assert (step.status, step.failure.code) == ("failed", "backend_timeout")
    assert "5 s (execution.turn_timeout)" in step.failure.message


@pytest.mark.parametrize(
    ("records", "place", "is_worth_it"),
    [
        (DONE, "spare", True),
        (DONE, "none", False),
        (suspended_on("c"), "spare", False),
        ([*suspended_on("c"), asked("b", "a")], "none", True),
        (ANSWERED, "held", False),
        ([*ANSWERED, resolved("b", "e")], "held", True),
    ],
)
def test_the_view_is_measured_only_if_a_model_is_to_see_it(records, place, is_worth_it):
    assert may_summarise(folded(*records), place) is is_worth_it


@pytest.mark.parametrize(
    ("records", "policy", "now", "reason"),
    [
        (RUNNING, Policy(), NOW, None),
        ([asked("a")], Policy(), NOW, None),
        ([*RUNNING, *CALLING, finished("a", "c", at=T0 + 3000)], Policy(), T0 + 4000, None),
        (QUEUED, Policy(), T0 + 4000, None),
        ([*PLAIN, paused("a", "queue"), TakenOver("")], Policy(resume=False), T0 + 4000, None),
        (RUNNING, Policy(resume=False), NOW, "could end."),
        (PLAIN, Policy(), NOW, "could end."),
        (RUNNING, Policy(), T0 + 3601, "(execution.recovery_window)."),
        ([*RUNNING, began("a", 3)], Policy(), NOW, "(execution.recovery_attempts)."),
    ],
)
def test_which_turns_outlast_their_process(records, policy, now, reason):
    conversation = folded(*records)
    failure = why_not_resumed(conversation, conversation.turns["a"], policy, now)

    assert failure.message.endswith(reason) if reason else failure is None
