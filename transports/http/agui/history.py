"""A stored conversation as AG-UI's messages, with the ids that its runs gave them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from ag_ui import core

from holodeck import Message, ToolCall, Transcript, TurnRecord
from transports.http.agui import files
from transports.http.agui.messages import ModelReply, result_id
from transports.http.histories import question_id


def question_of(turn: TurnRecord) -> Iterator[core.Message]:
    if message := turn.message:
        text = message.content or ", ".join(file.name for file in message.files)
        yield core.UserMessage(id=question_id(turn), content=text)


def replies_of(turn: TurnRecord) -> Iterator[core.Message]:
    for reply in turn.replies:
        id = reply.id or turn.id
        if reply.reasoning:
            yield core.ReasoningMessage(id=ModelReply(id).reasoning_id, content=reply.reasoning)
        if reply.content or reply.tool_calls:
            calls = [*map(_call, reply.tool_calls)]
            yield core.AssistantMessage(
                id=id, content=reply.content or None, tool_calls=calls or None, **_by_person(reply)
            )
        yield from results_of(reply.tool_calls)


def with_persons_messages(
    held: Sequence[core.Message], transcript: Transcript
) -> list[core.Message] | None:
    """A client's messages with those of a person's that it lacks, or None if it lacks none."""
    turns, ids = transcript.turns, {message.id for message in held}
    is_written = (n for n, turn in enumerate(turns) if turn.replies and turn.replies[0].person)
    if not (missing := [n for n in is_written if turns[n].id not in ids]):
        return None
    places = {id: n for n, turn in enumerate(turns) for id in (turn.id, question_id(turn))}
    last_known = max((n for n, message in enumerate(held) if message.id in places), default=-1)
    merged: list[core.Message] = []
    for number, message in enumerate(held):
        is_new = number > last_known and message.role == "user"
        while missing and (is_new or missing[0] < places.get(message.id, 0)):
            merged += replies_of(turns[missing.pop(0)])
        merged.append(message)
    return merged + [message for n in missing for message in replies_of(turns[n])]


def _by_person(reply: Message) -> dict[str, Any]:
    return {"name": "person", "metadata": {"byPerson": True}} if reply.person else {}


def results_of(calls: Iterable[ToolCall]) -> Iterator[core.ToolMessage]:
    for call in calls:
        if call.result is not None:
            yield core.ToolMessage(
                id=result_id(call.id),
                tool_call_id=call.id,
                content=call.result,
                metadata=files.metadata(call.files, outcome_unknown=call.outcome_unknown) or None,
            )


def _call(call: ToolCall) -> core.ToolCall:
    arguments = msgspec.json.encode(call.arguments).decode()
    return core.ToolCall(
        id=call.id, function=core.FunctionCall(name=call.name, arguments=arguments)
    )
