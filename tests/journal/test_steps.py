"""What becomes of waits as a turn begins or ends."""

import pytest

from holodeck.journal import steps
from holodeck.journal.conversation import WITHDRAWN
from holodeck.journal.runs import NOT_RUN, OUTCOME_UNKNOWN
from holodeck.journal.waits import DENIED, EXPIRED, PASSED_OVER, STOPPED, TIMED_OUT
from tests.journal.histories import (
    LEADS,
    T0,
    asked,
    began,
    closed,
    delegate_asks,
    folded,
    goes_on,
    outline,
    resolved,
    started,
    suspended_on,
    waiting,
)

THANKS = asked("b", "a")
DID = " It had made these calls: note (success: noted)."
MIXED = [asked("a"), began("a"), waiting("a", "c"), waiting("a", "e", approvers=LEADS)]


def answered(outcome, value="", **terms):
    return [
        *suspended_on("c", **terms),
        goes_on("b", "a"),
        resolved("b", "c", outcome, value=value),
    ]


def ends(call, result):
    return [f"{call} starts", f"{call}: {result}"]


def withdrawn(call, result):
    return [f"{call} withdrawn", *ends(call, result)]


BEGINNINGS = {
    "an approval is left to the gate": (answered("approved"), []),
    "a denial": (answered("denied"), ends("c", DENIED)),
    "an expiry": (answered("expired"), ends("c", EXPIRED)),
    "a withdrawal": (answered("withdrawn"), ends("c", WITHDRAWN)),
    "a client's result": (answered("answered", "teal", needs="client"), ends("c", "teal")),
    "an event": (answered("answered", "shipped", needs="event"), ends("c", "shipped")),
    "no event": (answered("expired", needs="event"), ends("c", TIMED_OUT)),
    "a timer": (answered("expired", needs="timer"), ends("c", "")),
    "a message ends its writer's request": (
        [*suspended_on("c"), THANKS],
        withdrawn("c", PASSED_OVER),
    ),
    "and its client's call": (
        [*suspended_on("c", needs="client"), THANKS],
        withdrawn("c", PASSED_OVER),
    ),
    "but not a lead's": ([*suspended_on("c", approvers=LEADS), THANKS], []),
    "nor a timer": ([*suspended_on("c", needs="timer"), THANKS], []),
    "of a reply with both, only the first": (
        [*MIXED, closed("a", "suspended"), THANKS],
        withdrawn("c", PASSED_OVER),
    ),
    "a child's request for a lead stands": ([*delegate_asks("r", approvers=LEADS), THANKS], []),
    "any other ends with the call to it": (
        [*delegate_asks("r"), THANKS],
        [*withdrawn("d", STOPPED + DID), *withdrawn("r", PASSED_OVER)],
    ),
    "the agent that asked has left": (
        [asked("a"), began("a", agent="gone"), *answered("approved")[2:]],
        ends("c", steps.AGENT_GONE),
    ),
}


@pytest.mark.parametrize(("records", "settled"), BEGINNINGS.values(), ids=BEGINNINGS)
def test_at_a_beginning(records, settled):
    conversation = folded(*records)
    made = steps.beginning(conversation, conversation.current, ["desk"], began("b"))

    assert outline(made) == [*settled, "TurnBegan"]
    assert folded(*records, *made).current.began


OWN_AND_CLIENTS = [asked("a"), began("a"), waiting("a", "c"), waiting("a", "e", "client")]
CLIENTS_ENDS = ["e withdrawn", f"e: {NOT_RUN}"]
RUNS = [*answered("approved"), began("b"), started("b", "c", resumed=True)]
ENDINGS = {
    "suspended": (OWN_AND_CLIENTS, "suspended", [], ["c", "e"]),
    "interrupted": (OWN_AND_CLIENTS, "interrupted", CLIENTS_ENDS, ["c"]),
    "cancelled": (
        OWN_AND_CLIENTS,
        "cancelled",
        ["c withdrawn", f"c: {NOT_RUN}", *CLIENTS_ENDS],
        [],
    ),
    "an approval that was not acted on": (answered("approved"), "cancelled", [], ["c"]),
    "one that was": (RUNS, "cancelled", [f"c: {OUTCOME_UNKNOWN}"], []),
}


@pytest.mark.parametrize(("records", "status", "settled", "left"), ENDINGS.values(), ids=ENDINGS)
def test_at_an_ending(records, status, settled, left):
    log = (conversation := folded(*records)).current
    made = steps.closing(conversation, log, closed(log.id, status), T0)

    assert outline(made) == [*settled, "TurnClosed"]
    assert [wait.id for wait in folded(*records, *made).open_waits()] == left
