import pytest
from msgspec.structs import replace

from holodeck.journal.admission import MAX_WAITING, Arrival, admit, expire
from holodeck.messages import errors
from holodeck.messages.callers import Caller
from holodeck.messages.commands import START, Resolution, Resolve, Resume, Send
from holodeck.messages.keys import Key
from holodeck.messages.values import Message
from tests.journal.histories import (
    LEADS,
    T0,
    asked,
    began,
    chatted,
    closed,
    delegate_asks,
    folded,
    goes_on,
    origin,
    outline,
    resolved,
    suspended_on,
)

KEY, NOW = Key("desk", "ann", "chat"), Arrival(T0 + 10, "p", resumable=True)
ANN, ANN_THE_LEAD, LEE, BO = (
    Caller("ann"),
    Caller("ann", LEADS),
    Caller("lee", LEADS),
    Caller("bo", ("sales",)),
)
AWAY, REFUSED = errors.ProviderUnavailableError("503"), errors.BackendSessionError("400")

DONE, RUNNING = chatted("a", START), [asked("a"), began("a")]
OWN, CLIENTS = suspended_on("c", "e"), suspended_on("c", needs="client")
FOR_LEADS = suspended_on("c", "e", approvers=LEADS)
OVERDUE = suspended_on("c", approvers=LEADS, expires_at=T0 + 5)
MOVED_ON = [*FOR_LEADS, *chatted("t", "a")]
APPROVED = [*FOR_LEADS, goes_on("b", "a"), resolved("b", "c", by="lee"), began("b")]
KEYED = {"request_id": "k", "request_digest": "same"}


def ended(status, error=None, **fields):
    return [asked("a", **fields), began("a"), closed("a", status, error)]


def send(*answers, **fields):
    fields = {"message": Message("user", "Hi"), "caller": ANN} | fields
    return Send(KEY, turn_id="new", answers=resolutions(answers), **fields)


def resolve(*answers, caller=ANN, turn_id="new", **fields):
    return Resolve(KEY, turn_id=turn_id, caller=caller, answers=resolutions(answers), **fields)


def resume(**fields):
    return Resume(KEY, turn_id="new", **fields)


def resolutions(answers):
    return tuple(Resolution(*answer.split()) for answer in answers)


# What is stored, or else the turn that the request repeats.
TAKEN = {
    "a first message": ([], send(), ["run new after start"]),
    "a later one": (DONE, send(), ["run new after a"]),
    "one behind a running turn": (RUNNING, send(), ["run new after a"]),
    "one while a lead is asked": (FOR_LEADS, send(), ["run new after a"]),
    "an edit of the request": (
        MOVED_ON,
        send(parent=START),
        ["c withdrawn", "e withdrawn", "run new after start"],
    ),
    "an edit of a later message": (MOVED_ON, send(parent="a"), ["run new after a"]),
    "a message with a denial": (OWN, send("c denied"), ["run new after a", "c denied by ann"]),
    "an edit with an approval": (
        OWN,
        send("c approved", parent=START),
        ["c withdrawn", "e withdrawn", "run new after start"],
    ),
    "an approval": (OWN, resolve("c approved"), ["run a after a", "c approved by ann"]),
    "two answers": (
        OWN,
        resolve("c approved", "e denied"),
        ["run a after a", "c approved by ann", "e denied by ann"],
    ),
    "two to one call": (
        OWN,
        resolve("c denied", "c approved"),
        ["run a after a", "c denied by ann"],
    ),
    "a client's result": (CLIENTS, resolve("c answered"), ["run a after a", "c answered by ann"]),
    "a lead's": (
        FOR_LEADS,
        resolve("c approved", caller=LEE),
        ["run a after a", "c approved by lee"],
    ),
    "a lead's after later messages": (
        MOVED_ON,
        resolve("c approved", caller=LEE, asked_in="a"),
        ["run a after t is_late", "c approved by lee"],
    ),
    "an answer while its run works": (
        APPROVED,
        resolve("e denied", caller=LEE),
        ["e denied by lee"],
    ),
    "an answer too late": (
        OVERDUE,
        resolve("c approved", caller=LEE),
        ["run a after a", "c expired"],
    ),
    "the requester's, too late": (OVERDUE, resolve("c approved"), ["run a after a", "c expired"]),
    "an answer to a child's request": (
        delegate_asks("r"),
        resolve("r approved"),
        ["run a after a", "r approved by ann", "d answered"],
    ),
    "a parent's, passed down": (
        FOR_LEADS,
        resolve("c approved", origin=origin()),
        ["run a after a", "c approved"],
    ),
    "a parent's, to a running turn": (
        APPROVED,
        resolve("c denied", "e approved", turn_id="b", origin=origin()),
        ["e approved"],
    ),
    "a parent's, to one that has ended": (
        [*APPROVED, closed("b", "suspended")],
        resolve("e approved", turn_id="b", origin=origin()),
        "b",
    ),
    "a withdrawal of one": (
        FOR_LEADS,
        resolve("c withdrawn"),
        ["run a after a withdraws", "c withdrawn by ann"],
    ),
    "of all, by a call": (
        FOR_LEADS,
        resolve(withdraws="c"),
        ["run a after a withdraws", "c withdrawn", "e withdrawn"],
    ),
    "of all, by the run": (
        MOVED_ON,
        resolve(withdraws="a"),
        ["run a after t is_late withdraws", "c withdrawn", "e withdrawn"],
    ),
    "of a child's only request": (
        delegate_asks("r"),
        resolve("r withdrawn"),
        ["run a after a withdraws", "r withdrawn by ann", "d withdrawn"],
    ),
    "of one of its two": (
        delegate_asks("r", "s"),
        resolve("r withdrawn"),
        ["run a after a withdraws", "r withdrawn by ann"],
    ),
    "a resume after a failure": (ended("failed", REFUSED), resume(), ["run a after a resumes"]),
    "after an interruption": (ended("interrupted"), resume(run_id="a"), ["run a after a resumes"]),
    "a key, after a retriable failure": (
        ended("failed", AWAY, **KEYED),
        send(**KEYED),
        ["run a after a resumes"],
    ),
    "a key, after any other": (ended("failed", REFUSED, **KEYED), send(**KEYED), "a"),
    "a key, after later messages": (
        [*ended("failed", AWAY, **KEYED), *chatted("t", "a")],
        send(**KEYED),
        "a",
    ),
    "a key whose run was resumed": (
        [*ended("failed", AWAY, **KEYED), goes_on("b", "a", resumes=True)],
        send(**KEYED),
        "b",
    ),
    "a key, after success": (ended("completed", **KEYED), send(**KEYED), "a"),
    "a resume, twice": ([*ended("failed", AWAY), goes_on("b", "a", resumes=True)], resume(), "b"),
    "a command delivered twice": ([asked("new")], send(), "new"),
    "an answer delivered twice": (APPROVED, resolve("e approved", caller=LEE, turn_id="b"), "b"),
    "an answer given again": (APPROVED, resolve("c approved", caller=LEE, asked_in="a"), "b"),
    "the opposite one": (APPROVED, resolve("c denied", caller=LEE), "b"),
}


@pytest.mark.parametrize(("records", "command", "expected"), TAKEN.values(), ids=TAKEN)
def test_what_is_taken(records, command, expected):
    admitted = admit(folded(*records), command, NOW)

    assert (outline(admitted.records) or admitted.turn_id) == expected
    assert admitted.turn_id in folded(*records, *admitted.records).turns


QUEUE = [asked(f"q{number}") for number in range(MAX_WAITING + 1)]
REFUSALS = {
    "an empty message": ([], send(message=None), errors.InvalidRequestError),
    "an unknown parent": (DONE, send(parent="x"), errors.NotFoundError),
    "a busy session, if asked": (RUNNING, send(on_busy="reject"), errors.SessionBusyError),
    "a waiting one, if asked": (OWN, send(unless_waiting=True), errors.SessionBusyError),
    "one message too many": (QUEUE, send(), errors.MailboxFullError),
    "a key for another request": (
        ended("completed", **KEYED),
        send(request_id="k", request_digest="other"),
        errors.InvalidRequestError,
    ),
    "an unknown call": (OWN, resolve("x approved"), errors.NotFoundError),
    "the call to a child": (delegate_asks("r"), resolve("d answered"), errors.NotFoundError),
    "somebody else's own request": (OWN, resolve("c approved", caller=LEE), errors.ForbiddenError),
    "the requester": (FOR_LEADS, resolve("c approved"), errors.ForbiddenError),
    "even to deny": (FOR_LEADS, resolve("c denied"), errors.ForbiddenError),
    "even as a lead": (
        FOR_LEADS,
        resolve("c approved", caller=ANN_THE_LEAD),
        errors.ForbiddenError,
    ),
    "even with a message": (FOR_LEADS, send("c approved"), errors.ForbiddenError),
    "another role": (FOR_LEADS, resolve("c approved", caller=BO), errors.ForbiddenError),
    "a result for an approval": (OWN, resolve("c answered"), errors.InvalidRequestError),
    "an approval for a result": (CLIENTS, resolve("c approved"), errors.InvalidRequestError),
    "an inbox id of another turn": (
        FOR_LEADS,
        resolve("c approved", caller=LEE, asked_in="x"),
        errors.NotFoundError,
    ),
    "a changed mind in the inbox": (
        APPROVED,
        resolve("c denied", caller=LEE, asked_in="a"),
        errors.AlreadyDecidedError,
    ),
    "a second lead": (
        APPROVED,
        resolve("c approved", caller=Caller("lou", LEADS), asked_in="a"),
        errors.AlreadyDecidedError,
    ),
    "a late one in the inbox": (
        OVERDUE,
        resolve("c approved", caller=LEE, asked_in="a"),
        errors.AlreadyDecidedError,
    ),
    "to withdraw what is approved": (APPROVED, resolve("c withdrawn"), errors.AlreadyDecidedError),
    "or its run, by it": (APPROVED, resolve(withdraws="c"), errors.AlreadyDecidedError),
    "or a run that waits for nothing": (DONE, resolve(withdraws="a"), errors.AlreadyDecidedError),
    "a resume of nothing": ([], resume(), errors.NotFoundError),
    "of a completed run": (DONE, resume(), errors.NotResumableError),
    "of a cancelled one": (ended("cancelled"), resume(), errors.NotResumableError),
    "of a running one": (RUNNING, resume(), errors.NotResumableError),
    "of a waiting one": (OWN, resume(), errors.NotResumableError),
    "of one with later messages": (
        [*ended("failed", AWAY), asked("t", "a"), closed("t", "failed", AWAY)],
        resume(run_id="a"),
        errors.NotResumableError,
    ),
}


@pytest.mark.parametrize(("records", "command", "error"), REFUSALS.values(), ids=REFUSALS)
def test_what_is_refused(records, command, error):
    with pytest.raises(error):
        admit(folded(*records), command, NOW)


def test_an_imported_run_is_not_carried_on():
    conversation = folded(*ended("failed", AWAY, **KEYED))
    arrival = replace(NOW, imported_through="a")

    assert not admit(conversation, send(**KEYED), arrival).records
    with pytest.raises(errors.NotResumableError, match="imported"):
        admit(conversation, resume(), arrival)


def test_an_approval_that_comes_with_a_message_gets_a_turn_before_it():
    admitted = admit(folded(*OWN), send("c approved", **KEYED), NOW)
    going_on, answer, message = admitted.records

    assert (going_on.run_id, going_on.request_id, answer.turn_id) == ("a", None, going_on.turn_id)
    assert (message.parent, message.request_id, admitted.turn_id) == (going_on.turn_id, "k", "new")


def test_answers_to_two_runs_get_a_turn_each():
    records = [*FOR_LEADS, *suspended_on("x", turn="t", parent="a", approvers=LEADS)]
    admitted = admit(folded(*records), resolve("c approved", "x approved", caller=LEE), NOW)
    first, last = folded(*records, *admitted.records).open.values()

    assert {first.run.id, last.run.id} == {"a", "t"}
    assert (last.id, last.accepted.parent, last.accepted.is_late) == ("new", first.id, True)


def test_a_run_keeps_its_requester_whoever_answers():
    records = [*suspended_on("c", approvers=LEADS)]
    records[0] = asked("a", roles=("gold",))
    admitted = admit(folded(*records), resolve("c approved", caller=LEE), NOW)

    assert folded(*records, *admitted.records).current.run.request.roles == ("gold",)


def test_a_history_is_taken_only_by_a_conversation_that_has_never_existed():
    command = send(seed=(Message("user", "Old"), Message("assistant", "Older")))
    seeded = admit(folded(), command, replace(NOW, never_written=True)).records

    assert [log.text for log in folded(*seeded).turns.values()] == ["Older", ""]
    assert outline(admit(folded(), command, NOW).records) == ["run new after start"]


LATE = [*FOR_LEADS, asked("t", "a"), goes_on("l", "t", "a", background=True), resolved("l", "c")]


@pytest.mark.parametrize(
    ("records", "command", "cancelled"),
    [
        (RUNNING, send(), []),
        ([*RUNNING, asked("b", "a")], send(on_busy="interrupt"), ["a", "b"]),
        (LATE, send(on_busy="interrupt"), ["t"]),
        ([asked("a", origin=origin())], send(origin=origin()), []),
        ([asked("a", origin=origin())], send(origin=origin(turn="later")), ["a"]),
    ],
)
def test_which_turns_make_way(records, command, cancelled):
    assert [*admit(folded(*records), command, NOW).cancels] == cancelled


@pytest.mark.parametrize(
    ("records", "stored"),
    [
        (OVERDUE, ["run a after a", "c expired"]),
        ([*OVERDUE, *chatted("t", "a")], ["run a after t is_late", "c expired"]),
        (OVERDUE[:-1], ["c expired"]),
        (suspended_on("c", expires_at=T0 + 11), []),
        (delegate_asks("r", expires_at=T0), ["run a after a", "r expired", "d answered"]),
        ([asked("a", origin=origin()), *OVERDUE[1:]], []),
    ],
)
def test_what_expires(records, stored):
    assert outline(expire(folded(*records), KEY, NOW)) == stored
