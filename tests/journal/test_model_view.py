import pytest

from holodeck import Approval
from holodeck.journal.model_view import TOO_LONG, model_view
from holodeck.journal.records import Reasoned, Rewound
from holodeck.journal.runs import NOT_RUN
from holodeck.messages import errors
from holodeck.messages.values import Signature
from tests.journal.histories import (
    asked,
    began,
    closed,
    finished,
    folded,
    replied,
    said,
    started,
    suspended,
)

AWAY = errors.ProviderUnavailableError("503")
EARLIER = [asked("a"), began("a")]
NOW = [asked("now", "a"), began("now")]


def lines(view):
    return [
        " ".join([message.content, *(f"{call.id}={call.result}" for call in message.tool_calls)])
        for turn in view.history
        for message in turn.messages
    ]


PAST = {
    "completed": ([*EARLIER, said("a", "Hi"), closed("a")], ["a", "Hi"]),
    "cancelled as it spoke": ([*EARLIER, said("a", "H"), closed("a", "cancelled")], ["a", "H"]),
    "cancelled before it spoke": ([*EARLIER, closed("a", "cancelled")], ["a"]),
    "cancelled in the queue": ([asked("a"), closed("a", "cancelled")], []),
    "left in the queue": ([asked("a"), closed("a", "interrupted")], []),
    "format 1, cancelled in the queue": ([asked("a", at=0), closed("a", "cancelled")], []),
    "format 1, cancelled later": (
        [asked("a", at=0), closed("a", "cancelled", execution_time=1)],
        ["a"],
    ),
    "refused": ([*EARLIER, closed("a", "failed", errors.BackendSessionError("400"))], []),
    "declined": ([*EARLIER, closed("a", finish_reason="refusal")], []),
    "unlucky": ([*EARLIER, closed("a", "failed", AWAY)], ["a"]),
    "unlucky, and sent again": (
        [asked("a", text="now"), began("a"), closed("a", "failed", AWAY)],
        [],
    ),
    "overflowed": (
        [
            *EARLIER,
            *[replied("a", "big", "small"), started("a", "big"), started("a", "small")],
            *[finished("a", "big", "x" * 500), finished("a", "small")],
            closed("a", "failed", errors.ContextOverflowError("full")),
        ],
        ["a", f" big={TOO_LONG} small=ok"],
    ),
    "cut before a call started": (
        [*EARLIER, replied("a", "c"), closed("a", "interrupted")],
        ["a", f" c={NOT_RUN}"],
    ),
    "two rounds with no text between": (
        [
            *EARLIER,
            *[replied("a", "c"), started("a", "c"), finished("a", "c")],
            *[replied("a", "d"), started("a", "d"), finished("a", "d")],
            closed("a"),
        ],
        ["a", " c=ok", " d=ok"],
    ),
}


@pytest.mark.parametrize(("records", "shown"), PAST.values(), ids=PAST)
def test_an_earlier_turn(records, shown):
    view = model_view(folded(*records, *NOW), "now")

    assert (lines(view), view.message.content, view.outstanding) == (shown, "now", [])


def test_a_turn_that_was_cut_in_its_first_reply_starts_from_its_message():
    view = model_view(folded(*EARLIER, said("a", "Hal"), Rewound("a", 10**9)), "a")

    assert (lines(view), view.message.content) == ([], "a")


def test_a_turn_that_was_cut_among_its_calls_has_those_without_a_result_outstanding():
    signature = Signature("here", "opaque")
    view = model_view(
        folded(
            *EARLIER,
            *[Reasoned("a", 0, "Hm."), said("a", "Wait.")],
            replied("a", "done", "again", "asks", "unstarted", signature=signature),
            *[started("a", "done"), started("a", "again", rerun=True), suspended("a", "asks")],
            *[finished("a", "done"), Rewound("a", 10**9)],
        ),
        "a",
    )
    reply = view.history[-1].messages[-1]

    assert lines(view) == ["a", "Wait. done=ok again=None asks=None unstarted=None"]
    assert [call.id for call in view.outstanding] == ["again", "asks", "unstarted"]
    assert (view.message, reply.reasoning, reply.signature) == (None, "Hm.", signature)


def test_an_approved_call_is_outstanding_until_it_has_run():
    waiting = [*EARLIER, replied("a", "c"), suspended("a", "c"), closed("a", "suspended")]
    answered = [*waiting, asked("b", "a", answers=(Approval("c", True),)), began("b")]
    before = model_view(folded(*answered), "b")
    after = model_view(folded(*answered, started("b", "c", resumed=True), finished("b", "c")), "b")

    assert (lines(before), [call.id for call in before.outstanding]) == (["a", " c=None"], ["c"])
    assert (lines(after), after.outstanding) == (["a", " c=ok"], [])
