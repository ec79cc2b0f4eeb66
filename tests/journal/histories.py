"""Short ways to write a journal."""

from holodeck.journal.conversation import Conversation
from holodeck.journal.records import (
    CallFinished,
    CallStarted,
    ModelReplied,
    TextSaid,
    TurnAccepted,
    TurnBegan,
    TurnClosed,
    Waiting,
    decode,
    encode,
)
from holodeck.messages.values import Failure, Message, TokenUsage, ToolCall

T0 = 1000.0


def folded(*records):
    conversation = Conversation()
    for record in decode(encode(records)):
        conversation.apply(record)
    return conversation


def asked(turn, parent="start", text=None, **fields):
    fields = {"at": T0, "process": "p", "resumable": True} | fields
    message = None if "answers" in fields else Message("user", text or turn)
    return TurnAccepted(turn, parent, message, **fields)


def began(turn, attempt=1, model=0):
    return TurnBegan(turn, T0, attempt, model)


def said(turn, text):
    return TextSaid(turn, 0, text)


def replied(turn, *calls, **fields):
    planned = tuple(ToolCall(call, "tool") for call in calls)
    return ModelReplied(turn, T0, "m", TokenUsage(), calls=planned, **fields)


def started(turn, call, **fields):
    return CallStarted(turn, 0, call, "tool", {}, **fields)


def suspended(turn, call):
    return Waiting(turn, 0, call, "tool", {}, "approval")


def finished(turn, call, result="ok", **fields):
    return CallFinished(turn, 0, call, "tool", result, **fields)


def closed(turn, status="completed", error=None, **fields):
    return TurnClosed(turn, 0, status, failure=error and Failure.of(error), **fields)
