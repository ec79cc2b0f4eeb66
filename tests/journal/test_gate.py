import pytest

from holodeck.journal import gate
from holodeck.journal.gate import DELEGATE_GONE, JOINED, Terms
from holodeck.journal.runs import NOT_RUN, OUTCOME_UNKNOWN
from holodeck.messages.exchange import NOBODY_TO_ASK
from holodeck.messages.values import MAX_NESTING, ToolCall
from tests.journal.histories import (
    LEADS,
    T0,
    asked,
    began,
    closed,
    delegate_asks,
    finished,
    folded,
    goes_on,
    outline,
    resolved,
    started,
    suspended_on,
    waiting,
)

CALL = ToolCall("c", "tool")
FREE, RERUN, ASKS = Terms(), Terms(rerun=True), Terms("approval")
ASKS_LEADS, ASKS_FINANCE = Terms("approval", LEADS), Terms("approval", ("finance",))
TO_BILLING = Terms(rerun=True, delegate="billing")

FRESH = [asked("a"), began("a")]
CUT, CUT_RERUN = [*FRESH, started("a", "c")], [*FRESH, started("a", "c", rerun=True)]
UNKNOWN = [started("a", "x"), finished("a", "x", outcome_unknown=True)]
OTHER_RUN = [*suspended_on("x", approvers=LEADS), asked("b", "a"), began("b")]
PARKED = [*delegate_asks("r"), goes_on("b", "a"), resolved("b", "r")]
PARKED += [resolved("b", "d", "answered"), began("b")]

RUNS, WAITS = ("run", ["c starts"]), ("suspend", ["c waits for approval"])
REFUSED = "deny", []


def answered(outcome="approved", roles=(), **terms):
    answer = resolved("b", "c", outcome, roles=roles)
    return [*suspended_on("c", **terms), goes_on("b", "a"), answer, began("b")]


def denied(reason):
    return "deny", ["c starts", f"c: {reason}"]


ROWS = {
    "needs nothing": (FRESH, FREE, RUNS),
    "needs approval": (FRESH, ASKS, WAITS),
    "needs a lead's": (FRESH, ASKS_LEADS, ("suspend", ["c waits for approval leads"])),
    "is the client's": (FRESH, Terms("client"), ("suspend", ["c waits for client"])),
    "has nobody to ask": ([asked("a", attended=False), began("a")], ASKS, denied(NOBODY_TO_ASK)),
    "is the client's, with nobody to ask": (
        [asked("a", attended=False), began("a")],
        Terms("client"),
        ("suspend", ["c waits for client"]),
    ),
    "has no answer yet": ([*FRESH, waiting("a", "c")], ASKS, ("suspend", [])),
    "has none, and the rule has gone": ([*FRESH, waiting("a", "c")], FREE, ("suspend", [])),
    "was approved": (answered(), ASKS, RUNS),
    "was denied": (answered("denied"), ASKS, ("suspend", [])),
    "has expired": (answered("expired"), FREE, ("suspend", [])),
    "was approved by a lead": (answered(approvers=LEADS), ASKS_LEADS, RUNS),
    "by a lead, who is no longer needed": (answered(approvers=LEADS), ASKS, RUNS),
    "by a lead, and now others may too": (
        answered(approvers=LEADS),
        Terms("approval", ("finance", "leads")),
        RUNS,
    ),
    "by its requester, and now a lead must": (
        answered(roles=LEADS),
        ASKS_LEADS,
        ("suspend", ["c waits for approval leads"]),
    ),
    "by a lead, and now finance must": (
        answered(approvers=LEADS, roles=LEADS),
        ASKS_FINANCE,
        ("suspend", ["c waits for approval finance"]),
    ),
    "by a lead who is in finance too": (
        answered(approvers=LEADS, roles=("leads", "finance")),
        ASKS_FINANCE,
        RUNS,
    ),
    "was cut off": (CUT, FREE, ("deny", [f"c: {OUTCOME_UNKNOWN}"])),
    "was cut off, and may rerun": (CUT_RERUN, RERUN, ("run", [])),
    "may rerun only since": (CUT, RERUN, ("deny", [f"c: {OUTCOME_UNKNOWN}"])),
    "may rerun no longer": (CUT_RERUN, FREE, ("deny", [f"c: {OUTCOME_UNKNOWN}"])),
    "has finished": ([*CUT, finished("a", "c")], RERUN, REFUSED),
    "has the id of another run's request": (
        [*suspended_on("c"), asked("b", "a"), began("b")],
        FREE,
        REFUSED,
    ),
    "has the id of an earlier plain call": (
        [*CUT, finished("a", "c"), closed("a"), asked("b", "a"), began("b")],
        FREE,
        RUNS,
    ),
    "repeats an unknown outcome": ([*FRESH, *UNKNOWN], FREE, WAITS),
    "does so, and may rerun": ([*FRESH, *UNKNOWN], RERUN, RUNS),
    "does so to an agent": ([*FRESH, *UNKNOWN], TO_BILLING, WAITS),
    "does so while it is watched": (
        [asked("a", resumable=False), began("a"), *UNKNOWN],
        FREE,
        RUNS,
    ),
    "does so after a resume": (
        [
            *[asked("a", resumable=False), began("a"), *UNKNOWN, closed("a", "interrupted")],
            *[goes_on("b", "a", resumes=True, resumable=False), began("b")],
        ],
        FREE,
        WAITS,
    ),
    "does so in a new run": (
        [*FRESH, *UNKNOWN, closed("a"), asked("b", "a"), began("b")],
        FREE,
        RUNS,
    ),
    "already waits in another run": (OTHER_RUN, ASKS_LEADS, denied(JOINED)),
    "is about to run there": (
        [*OTHER_RUN, goes_on("l", "b", "a", is_late=True), resolved("l", "x")],
        ASKS,
        denied(JOINED),
    ),
    "was denied there": (
        [*OTHER_RUN, goes_on("l", "b", "a", is_late=True), resolved("l", "x", "denied")],
        ASKS,
        WAITS,
    ),
    "waits there for another agent": ([*OTHER_RUN, began("b", agent="sales")], ASKS, WAITS),
    "already waits in its own run": ([*FRESH, waiting("a", "x")], ASKS, WAITS),
}


def decided(records, call, terms, admitted=()):
    conversation = folded(*records)
    verdict, made = gate.decide(conversation, conversation.current, call, terms, T0, admitted)
    folded(*records, *made)  # Raises if they could not follow.
    return verdict.action, outline(made)


@pytest.mark.parametrize(("records", "terms", "expected"), ROWS.values(), ids=ROWS)
def test_a_call_that(records, terms, expected):
    assert decided(records, CALL, terms) == expected


@pytest.mark.parametrize("other", [ToolCall("c", "tool", {"n": 1}), ToolCall("c", "other")])
def test_an_id_does_not_carry_consent_or_a_rerun_to_another_call(other):
    assert decided(answered(), other, ASKS) == denied(
        "Denied: this is not the call that was approved."
    )
    assert decided(CUT_RERUN, other, RERUN) == REFUSED


def test_other_arguments_make_another_request():
    assert decided(OTHER_RUN, ToolCall("c", "tool", {"n": 1}), ASKS) == WAITS


def test_an_attempt_cannot_bring_a_running_call_twice():
    assert decided(CUT_RERUN, CALL, RERUN, admitted={"c"}) == REFUSED


def test_arguments_that_nest_too_deeply_are_not_stored():
    arguments = {}
    for _ in range(MAX_NESTING + 1):
        arguments = {"in": arguments}
    conversation, call = folded(*FRESH), ToolCall("c", "tool", arguments)
    verdict, (start, _) = gate.decide(conversation, conversation.current, call, ASKS, T0)

    assert (verdict.action, start.arguments) == ("deny", {})


def test_a_deadline_counts_from_the_request():
    conversation, terms = folded(*FRESH), Terms("approval", expires_after=60)
    _, [record] = gate.decide(conversation, conversation.current, CALL, terms, T0)

    assert (record.at, record.expires_at) == (T0, T0 + 60)


def test_a_parked_call_goes_back_to_its_agent():
    assert decided(PARKED, ToolCall("d", "tool"), TO_BILLING) == ("run", ["d starts"])


@pytest.mark.parametrize("terms", [FREE, Terms(rerun=True, delegate="accounts")])
def test_but_to_nothing_else_that_has_taken_the_tools_name(terms):
    account = f"d: {DELEGATE_GONE} It had made these calls: note (success: noted)."
    records = ["d starts", "r starts", f"r: {NOT_RUN}", account]

    assert decided(PARKED, ToolCall("d", "tool"), terms) == ("deny", records)


@pytest.mark.parametrize(("is_cut", "told"), [(False, NOT_RUN), (True, OUTCOME_UNKNOWN)])
def test_an_agents_requests_end_with_the_call_to_it(is_cut, told):
    conversation = folded(
        *[*delegate_asks("yes", "open"), goes_on("b", "a"), resolved("b", "yes")],
        *[resolved("b", "d", "answered"), began("b"), started("b", "d", resumed=True)],
    )
    end = finished("b", "d", "over", outcome_unknown=is_cut)

    assert outline(gate.finishing(conversation, conversation.current, end)) == [
        *["yes starts", f"yes: {told}"],
        *["open withdrawn", "open starts", f"open: {NOT_RUN}"],
        "d: over",
    ]
