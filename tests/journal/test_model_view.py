import re

import pytest

from holodeck.journal.model_view import DECIDED, STILL_WAITS, TOO_LONG, model_view, view_to_drive
from holodeck.journal.records import Reasoned, Rewound, SummaryMade
from holodeck.journal.runs import NOT_RUN
from holodeck.messages import errors
from holodeck.messages.values import Signature
from tests.journal.histories import (
    LEADS,
    T0,
    asked,
    began,
    chatted,
    closed,
    delegate_asks,
    finished,
    folded,
    goes_on,
    replied,
    resolved,
    said,
    started,
    suspended_on,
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


def ran(turn, call):
    return [started(turn, call), finished(turn, call)]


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
    "rejected": ([*EARLIER, closed("a", "failed", errors.MessageRejectedError("400"))], []),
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


def test_a_resumed_run_goes_on_without_the_text_that_was_cut_off():
    cut = [
        *EARLIER,
        replied("a", "c"),
        *ran("a", "c"),
        said("a", "Hal"),
        closed("a", "failed", AWAY),
    ]
    view = model_view(folded(*cut, goes_on("b", "a", resumes=True), began("b")), "b")

    assert (lines(view), view.message) == (["a", " c=ok"], None)


def test_a_turn_that_was_cut_among_its_calls_has_those_without_a_result_outstanding():
    signature = Signature("here", "opaque")
    view = model_view(
        folded(
            *EARLIER,
            *[Reasoned("a", 0, "Hm."), said("a", "Wait.")],
            replied("a", "done", "again", "unstarted", signature=signature),
            *[started("a", "done"), started("a", "again", rerun=True)],
            *[finished("a", "done"), Rewound("a", 10**9)],
        ),
        "a",
    )
    reply = view.history[-1].messages[-1]

    assert lines(view) == ["a", "Wait. done=ok again=None unstarted=None"]
    assert [call.id for call in view.outstanding] == ["again", "unstarted"]
    assert (view.message, reply.reasoning, reply.signature) == (None, "Hm.", signature)


def late(turn, parent, call):
    return [goes_on(turn, parent, "a", is_late=True), resolved(turn, call), began(turn)]


ASKED = suspended_on("c", approvers=LEADS)
TWO = suspended_on("c", "e", approvers=LEADS)
APPROVED = [goes_on("b", "a"), resolved("b", "c"), began("b")]
THANKS = chatted("t", "a")
TOLD = [*ASKED, *THANKS, *late("l", "t", "c"), *ran("l", "c"), said("l", "Paid."), closed("l")]
WAITS = f"alias={STILL_WAITS}"

# The view of the last turn, and the calls in it that are yet to run.
WAITING = {
    "approved": ([*ASKED, *APPROVED], ["a", " c=None"], ["c"]),
    "and run": ([*ASKED, *APPROVED, *ran("b", "c")], ["a", " c=ok"], []),
    "a message follows": ([*ASKED, asked("t", "a"), began("t")], ["a", f" {WAITS}"], []),
    "one of two has run by then": (
        [*TWO, *APPROVED, *ran("b", "c"), closed("b", "suspended"), asked("t", "b"), began("t")],
        ["a", f" c=ok {WAITS}"],
        [],
    ),
    "the message ends it": (
        [*ASKED, asked("t", "a"), resolved("t", "c", "withdrawn"), *ran("t", "c"), began("t")],
        ["a", " c=ok"],
        [],
    ),
    "approved late": (
        [*ASKED, *THANKS, *late("l", "t", "c")],
        ["a", f" {WAITS}", "t", "Hi", DECIDED, " c=None"],
        ["c"],
    ),
    "and told": (
        [*TOLD, asked("u", "l"), began("u")],
        ["a", f" {WAITS}", "t", "Hi", DECIDED, " c=ok", "Paid."],
        [],
    ),
    "it has run on another branch": ([*TOLD, asked("u", "a"), began("u")], ["a", " c=ok"], []),
    "a child's request is not shown": (
        [*delegate_asks("r", approvers=LEADS), asked("t", "a"), began("t")],
        ["a", f" {WAITS}"],
        [],
    ),
    "nor run": (
        [
            *delegate_asks("r"),
            goes_on("b", "a"),
            resolved("b", "r"),
            resolved("b", "d", "answered"),
        ],
        ["a", " d=None"],
        ["d"],
    ),
}


@pytest.mark.parametrize(("records", "shown", "outstanding"), WAITING.values(), ids=WAITING)
def test_a_call_that_has_waited(records, shown, outstanding):
    conversation = folded(*records)
    view = model_view(conversation, conversation.head)
    ids = [call.id for turn in view.history for m in turn.messages for call in m.tool_calls]

    assert [re.sub(r"call_\w+", "alias", line) for line in lines(view)] == shown
    assert ([call.id for call in view.outstanding], len(set(ids))) == (outstanding, len(ids))


def test_a_late_call_is_shown_whole_after_a_summary_has_taken_in_its_turn():
    summarised = [*ASKED, *THANKS, SummaryMade("t", "t", "Gist", T0), *late("l", "t", "c")]
    summary, *rest = lines(model_view(folded(*summarised), "l"))

    assert ("Gist" in summary, rest) == (True, ["Noted.", DECIDED, " c=None"])


@pytest.mark.parametrize(
    ("records", "calls"),
    [
        ([*TWO, *APPROVED], ["c", "e"]),
        ([*delegate_asks("c", "e"), *APPROVED, resolved("b", "d", "answered")], ["d", "e"]),
    ],
)
def test_while_another_call_waits_a_backend_is_given_only_what_it_is_to_run(records, calls):
    conversation = folded(*records)
    view = view_to_drive(conversation, conversation.current)

    assert ([call.id for call in view.outstanding], view.held_back) == (calls, "e")
