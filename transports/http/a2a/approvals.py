"""How a task in `input-required` asks for approval, and how a message answers."""

from collections.abc import Sequence
from typing import Any

import msgspec

from holodeck import Approval, InvalidRequestError, Wait
from transports.http.a2a import wire

_WORDS = {"approve": True, "yes": True, "deny": False, "no": False}
_HOW = 'Answer "approve" or "deny", or with the data {"approve": true, "toolCallId": "..."}.'


class _Answer(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A misspelt `toolCallId` must not turn an answer to one call into an answer to all."""

    approve: bool
    tool_call_id: str | None = None
    reason: str = ""


def question(pending: Sequence[Wait]) -> list[wire.Part]:
    """The waiting calls, in words and as data."""
    lines = [*map(_described, pending)]
    asked = [call for call in pending if call.kind == "approval" and call.name]
    if any(call.can_answer for call in asked):
        lines.append(_HOW)
    return [wire.Part("\n".join(lines)), wire.Part(data={"pendingApprovals": [*map(_data, asked)]})]


def answers(parts: Sequence[wire.Part], pending: Sequence[Wait]) -> list[Approval]:
    """An answer that names no call is for all that are the requester's to answer."""
    given = [answer for part in parts if (answer := _answer(part))]
    if not given:
        raise InvalidRequestError(f"This task waits for approval. {_HOW}")
    waiting = {call.call_id: call for call in pending}
    # With none of their own, the runtime tells the requester who can answer.
    own = [id for id, call in waiting.items() if call.can_answer] or [*waiting]
    found: dict[str, Approval] = {}
    for answer in given:
        for id in own if answer.tool_call_id is None else [answer.tool_call_id]:
            if id not in waiting:
                raise InvalidRequestError(f"No call of this task with the id {id!r} is waiting.")
            if id in found and found[id].approve != answer.approve:
                raise InvalidRequestError(f"The message both approves and denies {id!r}.")
            found[id] = Approval(id, answer.approve, answer.reason)
    return [*found.values()]


def _answer(part: wire.Part) -> _Answer | None:
    if part.data is not msgspec.UNSET:
        try:
            return msgspec.convert(part.data, _Answer)
        except msgspec.ValidationError as error:
            raise InvalidRequestError(f"The data is not an answer: {error}. {_HOW}") from None
    word = (part.text or "").strip().rstrip(".!").lower()
    if word not in _WORDS and (word or part.text is None):
        raise InvalidRequestError(
            f"This task waits for approval, and takes nothing else. {_HOW} "
            "Send any other message without `taskId`. CancelTask withdraws the request."
        )
    return _Answer(_WORDS[word]) if word else None


def _described(call: Wait) -> str:
    if not call.name:
        return "A request waits for somebody else's approval."
    made = f"{call.name}({msgspec.json.encode(call.arguments).decode()})"
    if call.kind == "client":
        return f"{made} waits for the client that offered this tool."
    if not call.can_answer:
        return f"{made} waits for somebody else with the role {' or '.join(call.approvers)}."
    return f"{made} needs your approval."


def _data(call: Wait) -> dict[str, Any]:
    return {
        "toolCallId": call.call_id,
        "name": call.name,
        "arguments": call.arguments,
        "approvers": call.approvers,
        "agent": call.agent,
    }
