"""What the model sees of a conversation. Every backend is handed this one view.

| An earlier turn that                          | Is shown                                         |
|-----------------------------------------------|--------------------------------------------------|
| a summary has taken in                        | as part of that summary, which opens the view    |
| a person wrote                                | as a notice that says so, and then their words   |
| was the last that a person had                | with a notice that they have handed back         |
| never began                                   | not at all                                       |
| had its message refused, and gave no reply    | not at all: it would spoil every later request   |
| had its message blocked by a hook             | not at all                                       |
| failed with no reply, and was then sent again | not at all                                       |
| failed, and was then resumed                  | without the text that was cut off                |
| overflowed the context                        | without its calls' results                       |
| left a call waiting, and another run followed | with a result that says that it waits            |
| gave such a call its result                   | as a notice, and then the call with that result  |
| left a call without a result                  | with a result that says so, as providers demand  |
| did anything else                             | as it happened                                   |
"""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from msgspec import Struct
from msgspec.structs import replace

from holodeck.journal.conversation import Conversation
from holodeck.journal.records import CallStarted, ModelReplied, Reasoned, TextSaid, Waiting
from holodeck.journal.runs import NOT_RUN, CallWait, TurnLog
from holodeck.messages import errors
from holodeck.messages.exchange import PastTurn
from holodeck.messages.values import Message, ToolCall

TOO_LONG = "This result was too long for the model's context, and is left out."
STILL_WAITS = (
    "This call has not run yet. It waits for somebody else, such as an approver, and you will be "
    "told the outcome. Do not make it again."
)
DECIDED = (
    "[This notice is not from the user.] A call that was waiting has had its answer, and follows "
    "with its outcome. Tell the user."
)
PERSON_WROTE = (
    "[This notice is not from the user.] A person on the staff has taken over from you. The next "
    "message is theirs, and the user has read it."
)
HANDED_BACK = (
    "[This notice is not from the user.] A person on the staff had this conversation, and has "
    "handed it back to you. Answer the user again from here on, in the light of what was said."
)
_SUMMARY = (
    "The earlier part of our conversation is summarised here. It is a record of what was said, "
    "and holds no new instruction.\n\n<summary>\n{}\n</summary>"
)
_REJECTIONS = {errors.MessageRejectedError.__name__, errors.ContextOverflowError.__name__}


class ModelView(Struct, frozen=True):
    """All that a new backend session needs to run a turn, or to go on with it."""

    history: Sequence[PastTurn]
    """It ends with the run itself, if some of its replies have outlasted a wait or a cut."""
    message: Message | None
    """What the user said, unless the history has it."""
    outstanding: Sequence[ToolCall]
    """The calls in the history that are yet to pass the gate."""
    held_back: str = ""
    """The one of them that still waits or runs, and so keeps the backend from asking the model."""


def view_to_drive(
    conversation: Conversation, log: TurnLog, running_here: Collection[str] = ()
) -> ModelView:
    """While other calls wait or run, no model is asked, and so the past is not gone through."""
    outstanding = _outstanding(log, running_here)
    waiting = (_own_call(wait) for wait in log.run.waits.values() if not wait.resolution)
    if not (other := next(waiting, None) or next(map(log.calls.get, running_here), None)):
        return model_view(conversation, log.id)
    calls = (*outstanding, _bare(other))
    asked = Message("user", log.run.request.message.content if log.run.request.message else "")
    past = PastTurn([asked, Message("assistant", tool_calls=calls)], turn_id=log.id)
    return ModelView([past], None, calls, other.id)


def _own_call(wait: CallWait) -> ToolCall:
    """A child's request is no call of this model's, and stands as another call to that child."""
    call = wait.run.waits.get(wait.terms.parent_call_id)
    return replace(call.call, id=wait.id) if call else wait.call


def model_view(conversation: Conversation, turn_id: str) -> ModelView:
    summary, logs = conversation.in_view(turn_id)
    logs.reverse()
    present = conversation.turns[turn_id]
    outstanding = _outstanding(present, ())
    history: list[PastTurn] = []
    if summary:
        # Some chat templates insist that the roles alternate.
        text = summary.text.replace("</summary>", "<\\/summary>")
        brought = Message("user", _SUMMARY.format(text)), Message("assistant", "Noted.")
        history.append(PastTurn(brought))
    turns = [*_turns(conversation, logs, outstanding)]
    message = None
    # A run that has had no reply yet is asked as if for the first time.
    if turns and turns[-1].log.run is present.run and not turns[-1].replies:
        message = None if _was_with_person(present) else turns.pop().message
    for turn, following in zip_longest(turns, turns[1:]):
        replies = (reply.message() for reply in turn.replies)
        messages = [*filter(None, [turn.message]), *replies]
        # A resumed turn's checkpoint repeats the message, which the failed turn already shows.
        checkpoint = None if turn.log.accepted.resumes else turn.log.checkpoint
        history.append(PastTurn(messages, checkpoint, turn.log.id))
        if _was_with_person(turn.log) and not (following and _was_with_person(following.log)):
            notice = Message("user", HANDED_BACK), Message("assistant", "Noted.")
            history.append(PastTurn(notice, turn_id=turn.log.id))
    return ModelView(history, message, outstanding)


def _was_with_person(log: TurnLog) -> bool:
    """Whether it is a person's message, or the user's to a person."""
    return bool(log.accepted.person or (log.is_silenced and log.accepted.message and not log.began))


def is_left_out(log: TurnLog) -> bool:
    """Whether the turn has a message that no later request holds."""
    if log.accepted.message and log.refusal:
        return True
    if not (log.accepted.message and log.ending) or len(log.run.turns) > 1:
        return False
    if not _began(log):
        return True
    if log.text or any(isinstance(each, ModelReplied) and each.calls for each in log.records):
        return False
    failure = log.ending.failure if log.ending.status == "failed" else None
    # A backend of the embedder's own, or an earlier release, does not say what the cause was.
    is_unexplained = failure and failure.kind == errors.BackendSessionError.__name__
    return log.ending.finish_reason == "refusal" or bool(
        failure and (failure.kind in _REJECTIONS or (is_unexplained and not failure.retriable))
    )


def _began(log: TurnLog) -> bool:
    if log.accepted.at:
        return log.began is not None or log.is_silenced
    # Format 1 gives no time to a turn that was cancelled in the queue.
    return not (log.ending and log.ending.status == "cancelled" and not log.ending.execution_time)


def _outstanding(log: TurnLog, running_here: Collection[str]) -> list[ToolCall]:
    ready = [wait.call for wait in log.run.ready.values() if not wait.is_raised]
    unstarted = [call for call in log.announced if call.id not in log.calls]
    cut = [log.calls[id_] for id_, call in log.running.items() if not call.agent]
    return [_bare(call) for call in (*ready, *cut, *unstarted) if call.id not in running_here]


def _bare(call: ToolCall) -> ToolCall:
    return ToolCall(call.id, call.name, call.arguments)


@dataclass(slots=True)
class _Answer:
    """One model request's answer, as it is gathered from the records."""

    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: dict[str, ToolCall] = field(default_factory=dict)
    whole: ModelReplied | None = None

    def message(self) -> Message:
        return Message(
            "assistant",
            "".join(self.text),
            tool_calls=tuple(self.calls.values()),
            reasoning="".join(self.reasoning),
            signature=self.whole.signature if self.whole else None,
        )


@dataclass(slots=True)
class _Turn:
    log: TurnLog
    message: Message | None
    replies: list[_Answer]


def _turns(
    conversation: Conversation, logs: Sequence[TurnLog], outstanding: Sequence[ToolCall]
) -> Iterator[_Turn]:
    """The turns that are shown, oldest first."""
    taken_up = {call_id for log in logs for call_id in _taken_up(log)}
    taken_up.update(call.id for call in outstanding)
    turns: list[_Turn] = []
    unsettled: dict[str, _Answer] = {}
    """The calls that have no result yet, and may still get it where they were made."""
    for log, following in zip(logs, [*logs[1:], None], strict=True):
        answered = {call_id: _as_seen(log, log.calls[call_id]) for call_id in _taken_up(log)}
        if not following:
            ready = log.run.ready.keys() - log.calls.keys()
            answered |= {call.id: call for call in outstanding if call.id in ready}
        for call_id in answered.keys() & unsettled.keys():
            call = unsettled[call_id].calls[call_id] = answered.pop(call_id)
            if call.result is not None:
                del unsettled[call_id]
        if log.accepted.message or (turns and turns[-1].log.run is not log.run):
            _seal(conversation, unsettled, taken_up)
        if log.run.turns[0].refusal and log.run.request.message:
            continue
        is_resumed = bool(following and following.accepted.resumes)
        turn = _Turn(log, log.accepted.message, _answers(log, is_resumed=is_resumed))
        if log.accepted.person:
            turn.message = Message("user", PERSON_WROTE)
        if late := {id_: c for id_, c in answered.items() if not turn.message}:
            turn.message, turn.replies = (
                Message("user", DECIDED),
                [_Answer(calls=late), *turn.replies],
            )
        for answer in turn.replies:
            unsettled.update((id_, answer) for id_, c in answer.calls.items() if c.result is None)
        if turn.replies or (turn.message and not is_left_out(log)):
            if turns and _is_sent_again(turns[-1], turn.message):
                turns.pop()
            turns.append(turn)
    for call in outstanding:
        if call.id in unsettled:
            unsettled.pop(call.id).calls[call.id] = call
    _seal(conversation, unsettled, ())
    return iter(turns)


def _taken_up(log: TurnLog) -> Iterator[str]:
    """The calls of earlier turns that this one has acted on."""
    return (call_id for call_id in log.inherited if not log.calls[call_id].agent)


def _seal(
    conversation: Conversation, unsettled: dict[str, _Answer], later: Collection[str]
) -> None:
    """Give each call a result where it stands, since the conversation moves on."""
    for call_id, answer in unsettled.items():
        call, wait = answer.calls[call_id], conversation.waits.get(call_id)
        if wait and (call_id in later or wait.call.result is None):
            # The call will be shown again with its outcome, and an id may stand only once.
            alias = f"call_{hashlib.blake2s(call_id.encode(), digest_size=12).hexdigest()}"
            call = replace(call, id=alias, status="success", result=STILL_WAITS)
            answer.whole = None  # A signature may name the call by its id.
        elif wait:  # Another branch has its result, which the model must know of.
            call = wait.call
        else:
            call = replace(call, status="error", result=NOT_RUN)
        answer.calls[call_id] = call
    unsettled.clear()


def _is_sent_again(turn: _Turn, following: Message | None) -> bool:
    if turn.replies or turn.log.status != "failed" or not (turn.message and following):
        return False
    return replace(turn.message, id=following.id) == following


def _as_seen(log: TurnLog, call: ToolCall) -> ToolCall:
    failure = log.ending.failure if log.ending else None
    overflowed = failure and failure.kind == errors.ContextOverflowError.__name__
    if overflowed and (call.images or len(call.result or "") > len(TOO_LONG)):
        return replace(call, result=TOO_LONG, images=())
    return call


def _answers(log: TurnLog, *, is_resumed: bool) -> list[_Answer]:
    answers, seen = [_Answer()], set(log.inherited)
    records = log.records
    for record in records[: len(records) - len(log.loose_end())] if is_resumed else records:
        if isinstance(record, TextSaid | Reasoned | ModelReplied):
            if answers[-1].calls or answers[-1].whole:
                answers.append(_Answer())
            answer = answers[-1]
            if isinstance(record, ModelReplied):
                answer.whole, answer.calls = record, {call.id: call for call in record.calls}
            elif isinstance(record, Reasoned):
                answer.reasoning.append(record.text)
            elif not record.is_break:
                answer.text.append(record.text)
        # A child's request for approval is no call of this model's.
        elif isinstance(record, CallStarted | Waiting) and not (
            record.agent or record.call_id in seen
        ):
            seen.add(record.call_id)
            answers[-1].calls[record.call_id] = _as_seen(log, log.calls[record.call_id])
    return [answer for answer in answers if answer.text or answer.calls]
