import pytest

from holodeck.journal.next_step import (
    Begin,
    Close,
    Cut,
    Policy,
    Resume,
    Wait,
    next_step,
    why_not_resumed,
)
from holodeck.journal.steps import INTERRUPTION
from holodeck.messages import errors
from holodeck.messages.values import Failure
from tests.journal.histories import (
    T0,
    asked,
    began,
    closed,
    finished,
    folded,
    replied,
    said,
    started,
)

NOW = T0 + 10
RESUME = Policy(resume=True)
FALLBACK = Policy(fallbacks=1)
CRASH, BROKEN, AWAY, NO_KEY, REFUSED = (
    Failure.of(kind("why"))
    for kind in (
        errors.BackendCrashError,
        errors.BrokenReplyError,
        errors.ProviderUnavailableError,
        errors.BackendInitError,
        errors.BackendSessionError,
    )
)
RUNNING = [asked("a"), began("a")]
PLAIN = [asked("a", resumable=False), began("a")]
CALLED = [said("a", "Looking."), replied("a", "c"), started("a", "c"), finished("a", "c")]

ROWS = {
    "nothing is open": ([*RUNNING, closed("a")], RESUME, None, Wait()),
    "the oldest begins": ([asked("a"), asked("b", "a")], RESUME, None, Begin("a")),
    "then the next": ([*RUNNING, asked("b", "a"), closed("a")], RESUME, None, Begin("b")),
    "it runs": ([*RUNNING, asked("b", "a")], RESUME, None, Wait()),
    "until its timeout": (RUNNING, Policy(turn_timeout=60), None, Wait(T0 + 60)),
    "its process died": (RUNNING, RESUME, Cut(INTERRUPTION, T0), Resume("a", 2, 0)),
    "its subprocess did": ([*RUNNING, *CALLED], RESUME, Cut(CRASH, T0), Resume("a", 2, 0)),
    "its stream broke": ([*RUNNING, said("a", "Ha")], RESUME, Cut(BROKEN, T0), Resume("a", 2, 0)),
    "a call is awaited": (RUNNING, RESUME, Cut(CRASH, T0, calls_running=True), Wait()),
    "it backs off": (RUNNING, RESUME, Cut(CRASH, NOW), Wait(NOW + 0.25)),
    "twice as long": ([*RUNNING, began("a", 2)], RESUME, Cut(CRASH, NOW), Wait(NOW + 0.5)),
    "no fourth attempt": ([*RUNNING, began("a", 3)], RESUME, Cut(CRASH, T0), Close("a", CRASH)),
    "a refusal is no cut": (RUNNING, RESUME, Cut(REFUSED, T0), Close("a", REFUSED)),
    "nor is an outage": (RUNNING, RESUME, Cut(AWAY, T0), Close("a", AWAY)),
    "off: a crash unseen": (PLAIN, Policy(), Cut(CRASH, NOW), Resume("a", 2, 0)),
    "off: only once": ([*PLAIN, began("a", 2)], Policy(), Cut(CRASH, T0), Close("a", CRASH)),
    "off: a crash seen": ([*PLAIN, said("a", "H")], Policy(), Cut(CRASH, T0), Close("a", CRASH)),
    "off: a broken stream": (PLAIN, Policy(), Cut(BROKEN, T0), Close("a", BROKEN)),
    "a fallback": (PLAIN, FALLBACK, Cut(AWAY, NOW), Resume("a", 1, 1)),
    "also after a call": ([*PLAIN, *CALLED], FALLBACK, Cut(AWAY, NOW), Resume("a", 1, 1)),
    "not after text": ([*PLAIN, said("a", "H")], FALLBACK, Cut(AWAY, T0), Close("a", AWAY)),
    "not for a refusal": (PLAIN, FALLBACK, Cut(REFUSED, T0), Close("a", REFUSED)),
    "not for a missing key": (PLAIN, FALLBACK, Cut(NO_KEY, T0), Close("a", NO_KEY)),
    "none is left": ([*PLAIN, began("a", 1, 1)], FALLBACK, Cut(AWAY, T0), Close("a", AWAY)),
    "one cannot start": (
        [*PLAIN, began("a", 1, 1)],
        Policy(fallbacks=2),
        Cut(NO_KEY, T0),
        Resume("a", 1, 2),
    ),
    "it has left the file": (
        [*RUNNING, began("a", 1, 1)],
        RESUME,
        Cut(INTERRUPTION, T0),
        Resume("a", 2, 0),
    ),
}


@pytest.mark.parametrize(("records", "policy", "cut", "step"), ROWS.values(), ids=ROWS)
def test_the_next_step(records, policy, cut, step):
    assert next_step(folded(*records), policy, NOW, cut) == step


@pytest.mark.parametrize("cut", [None, Cut(CRASH, T0, calls_running=True)])
def test_a_turn_past_its_timeout_is_closed_with_the_name_of_the_setting(cut):
    step = next_step(folded(*RUNNING), Policy(resume=True, turn_timeout=5), NOW, cut)

    assert (step.turn_id, step.failure.code) == ("a", "backend_timeout")
    assert "5 s (execution.turn_timeout)" in step.failure.message


@pytest.mark.parametrize(
    ("records", "policy", "now", "reason"),
    [
        (RUNNING, RESUME, NOW, None),
        ([asked("a")], RESUME, NOW, None),
        ([*RUNNING, started("a", "c"), finished("a", "c", at=T0 + 3000)], RESUME, T0 + 4000, None),
        (RUNNING, Policy(), NOW, "could end."),
        (PLAIN, RESUME, NOW, "could end."),
        (RUNNING, RESUME, T0 + 3601, "(execution.recovery_window)."),
        ([*RUNNING, began("a", 3)], RESUME, NOW, "(execution.recovery_attempts)."),
    ],
)
def test_which_turns_outlast_their_process(records, policy, now, reason):
    conversation = folded(*records)
    failure = why_not_resumed(conversation, conversation.turns["a"], policy, now)

    assert failure.message.endswith(reason) if reason else failure is None
