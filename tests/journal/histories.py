"""Short ways to write a journal."""

from holodeck.journal.conversation import Conversation
from holodeck.journal.records import (
    CallFinished,
    CallStarted,
    Delegated,
    ModelReplied,
    Resolved,
    TextSaid,
    TurnAccepted,
    TurnBegan,
    TurnClosed,
    TurnPaused,
    Waiting,
    decode,
    encode,
)
from holodeck.messages.commands import Origin
from holodeck.messages.values import Child, Failure, Message, TokenUsage, ToolCall
from holodeck.messages.views import Usage

T0 = 1000.0
LEADS = ("leads",)


def folded(*records):
    conversation = Conversation()
    for record in decode(encode(records)):
        conversation.apply(record)
    return conversation


def asked(turn, parent="start", text=None, **fields):
    """The first turn of a run."""
    return goes_on(turn, parent, run=turn, message=Message("user", text or turn), **fields)


def goes_on(turn, parent, run=None, **fields):
    """A later turn of a run, by default of the one that its parent began."""
    fields = {"at": T0, "process": "p", "resumable": True} | fields
    return TurnAccepted(turn, parent=parent, run_id=run or parent, **fields)


def origin(agent="billing", turn="above"):
    return Origin(agent, "top", turn, turn, 1, Usage(), remembered=True)


def began(turn, attempt=1, model=0, **fields):
    return TurnBegan(turn, T0, attempt, model, **fields)


def paused(turn, reason, at=T0, **fields):
    return TurnPaused(turn, at, reason, **fields)


def said(turn, text):
    return TextSaid(turn, 0, text)


def replied(turn, *calls, **fields):
    planned = tuple(ToolCall(call, "tool") for call in calls)
    return ModelReplied(turn, T0, "m", TokenUsage(), calls=planned, **fields)


def started(turn, call, **fields):
    return CallStarted(turn, 0, call, "tool", {}, **fields)


def waiting(turn, call, needs="approval", **fields):
    return Waiting(turn, 0, call, "tool", {}, needs, **fields)


def resolved(turn, call, outcome="approved", **fields):
    return Resolved(call, outcome, T0, turn, **fields)


def finished(turn, call, result="ok", **fields):
    return CallFinished(turn, 0, call, "tool", result, **fields)


def closed(turn, status="completed", error=None, **fields):
    return TurnClosed(turn, 0, status, failure=error and Failure.of(error), **fields)


def suspended_on(*calls, turn="a", parent="start", **terms):
    """A run whose first reply has made these calls, which all wait."""
    made = (waiting(turn, call, **terms) for call in calls)
    return [
        asked(turn, parent),
        began(turn),
        replied(turn, *calls),
        *made,
        closed(turn, "suspended"),
    ]


def delegate_asks(*requests, **terms):
    """The run `a`, whose call `d` to billing has come back with these requests."""
    did = ToolCall("n", "note", {}, "success", "noted")
    raised = {"agent": "billing", "parent_call_id": "d"} | terms
    return [
        *[asked("a"), began("a"), replied("a", "d"), started("a", "d", rerun=True)],
        Delegated("a", "d", Child("billing", (did,)), Usage()),
        waiting("a", "d", "agent"),
        *(waiting("a", each, child_call_id=f"its-{each}", **raised) for each in requests),
        closed("a", "suspended"),
    ]


def chatted(turn, parent):
    return [asked(turn, parent), began(turn), said(turn, "Hi"), closed(turn)]


def outline(records):
    """Each record in a few words."""
    return [_outlined(record) for record in records]


def _outlined(record):
    match record:
        case TurnAccepted():
            flags = [flag for flag in ("is_late", "resumes", "withdraws") if getattr(record, flag)]
            return " ".join([f"run {record.run_id} after {record.parent}", *flags])
        case Resolved():
            return f"{record.call_id} {record.outcome}" + (f" by {record.by}" if record.by else "")
        case Waiting():
            return " ".join([f"{record.call_id} waits for {record.needs}", *record.approvers])
        case CallStarted():
            return f"{record.call_id} starts"
        case CallFinished():
            return f"{record.call_id}: {record.result}"
    return type(record).__name__
