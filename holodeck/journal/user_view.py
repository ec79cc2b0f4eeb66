"""What people are shown of a conversation: a turn's reply, and the transcript."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Literal

import msgspec
from msgspec.structs import replace

from holodeck.journal import approvals, endings, pages, positions
from holodeck.journal.conversation import Conversation
from holodeck.journal.model_view import is_left_out
from holodeck.journal.records import (
    CallStarted,
    CallSuspended,
    HandedOff,
    ModelReplied,
    Reasoned,
    TextSaid,
)
from holodeck.journal.turn_log import IllegalMoveError, TurnLog, makes_call
from holodeck.messages.commands import Read
from holodeck.messages.values import FinishReason, Message, ToolCall
from holodeck.messages.views import Reply, Summary, Transcript, TurnRecord


def reply(log: TurnLog) -> Reply:
    if not (ending := log.ending):
        raise IllegalMoveError(f"turn {log.id} has not ended")
    said = (record for record in log.loose_end() if isinstance(record, TextSaid))
    final = "".join(record.text for record in said if not record.is_break)
    is_json = _is_structured(log)
    return Reply(
        log.id,
        ending.status,
        final if is_json else log.text,
        list(log.calls.values()),
        ending.tokens_used,
        ending.execution_time,
        [positions.suspension(call) for call in log.pending() if call.needs != "agent"],
        ending.failure,
        _finish_reason(log),
        log.reasoning,
        msgspec.json.decode(final) if is_json else None,
        ending.cost_usd,
        ending.model,
        sources=log.sources,
        agent=log.agent,
    )


def transcript(
    conversation: Conversation, going_on: Sequence[str], read: Read
) -> Transcript | None:
    """`going_on` holds the open turns that run, or will. Any other shows as interrupted."""
    if not conversation.turns:
        return None
    page, turns = pages.page(conversation, read), []
    later: dict[str, ToolCall] = {}
    for number, log in enumerate(reversed([*page.turns, *page.later])):
        if number >= len(page.later):
            turns.append(_turn(conversation, log, later, going_on))
        for call in _as_shown(log, going_on).resumed_calls() if log.calls else ():
            later.setdefault(call.id, call)
    forks = [_turn(conversation, log, {}, going_on) for log in page.forks]
    pending = [
        positions.suspension(call)
        for call, answer in conversation.waiting_calls(conversation.head)
        if answer is None
    ]
    state = deepcopy(conversation.state_at(conversation.head))
    return Transcript(
        conversation.title, turns[::-1], forks, pending, bool(going_on), page.earlier, state
    )


def _turn(
    conversation: Conversation, log: TurnLog, later: Mapping[str, ToolCall], going_on: Sequence[str]
) -> TurnRecord:
    record = conversation.shown.get(log.id) or _as_recorded(conversation, log, later, going_on)
    if not (made := conversation.summaries.get(log.id)):
        return record
    summary = Summary(made.text, made.through, made.usage, made.cost_usd, made.model)
    return replace(record, summary=summary)


def _as_recorded(
    conversation: Conversation, log: TurnLog, later: Mapping[str, ToolCall], going_on: Sequence[str]
) -> TurnRecord:
    shown = _as_shown(log, going_on)
    ending = shown.ending or endings.as_recorded(log, "interrupted")
    record = TurnRecord(
        log.id,
        log.accepted.parent,
        ending.status if shown.ending else _open_status(log.id, going_on),
        log.accepted.message,
        _replies(conversation, shown, later),
        ending.failure,
        _finish_reason(log),
        ending.tokens_used,
        ending.cost_usd,
        ending.model,
        ending.execution_time,
        max(log.accepted.at, log.began_at and log.began_at + ending.execution_time),
        sources=log.sources,
        agent=log.agent,
        roles=log.accepted.roles,
        left_out=is_left_out(log),
        is_structured=_is_structured(log),
    )
    if log.ending and not log.pending():
        conversation.shown[log.id] = record
    return record


def _as_shown(log: TurnLog, going_on: Sequence[str]) -> TurnLog:
    """An abandoned turn looks as it will once somebody closes it."""
    if log.ending or log.id in going_on:
        return log
    copy = TurnLog(log.accepted)
    for record in [*log.records, *endings.interruption(log)]:
        copy.apply(record)
    copy.agent = log.agent
    return copy


def _open_status(turn_id: str, going_on: Sequence[str]) -> Literal["running", "queued"]:
    return "running" if turn_id == going_on[0] else "queued"


def _is_structured(log: TurnLog) -> bool:
    last = next((r for r in reversed(log.records) if isinstance(r, ModelReplied)), None)
    return bool(log.ending and log.ending.status == "completed" and last and last.structured)


def _finish_reason(log: TurnLog) -> FinishReason | None:
    if log.ending and log.ending.status == "completed":
        return log.ending.finish_reason or "stop"
    return None


def _replies(
    conversation: Conversation, log: TurnLog, later: Mapping[str, ToolCall]
) -> tuple[Message, ...]:
    """Each is some reasoning and text, and then calls as `later` turns have left them.

    They are cut where a listener sees a cut, so that their ids are those that it would give them.
    """
    replies: list[tuple[list[str], list[str], list[ToolCall]]] = []
    speakers: list[str | None] = []  # Of the replies up to the last handoff.
    for record in log.records:
        if isinstance(record, HandedOff):
            speakers += [record.by] * (len(replies) - len(speakers))
        elif isinstance(record, Reasoned) or (isinstance(record, TextSaid) and not record.is_break):
            if not replies or replies[-1][2]:
                replies.append(([], [], []))
            reasoning, text, _ = replies[-1]
            (text if isinstance(record, TextSaid) else reasoning).append(record.text)
        elif isinstance(record, CallStarted | CallSuspended) and makes_call(record):
            if len(replies) == len(speakers):
                replies.append(([], [], []))
            call = later.get(record.call_id, log.calls[record.call_id])
            replies[-1][2].append(replace(call, decision=approvals.decision(conversation, call.id)))
    return tuple(
        Message(
            "assistant",
            "".join(text),
            tool_calls=tuple(calls),
            id=f"{log.id}-{number}" if number else log.id,
            reasoning="".join(reasoning),
            agent=speakers[number] if number < len(speakers) else log.agent,
        )
        for number, (reasoning, text, calls) in enumerate(replies)
    )
