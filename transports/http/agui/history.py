"""A stored conversation as AG-UI's messages, with the ids that its runs gave them."""

from collections.abc import Iterable, Iterator

import msgspec
from ag_ui import core

from holodeck import ToolCall, TurnRecord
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
                id=id, content=reply.content or None, tool_calls=calls or None
            )
        yield from results_of(reply.tool_calls)


def results_of(calls: Iterable[ToolCall]) -> Iterator[core.ToolMessage]:
    for call in calls:
        if call.result is not None:
            yield core.ToolMessage(
                id=result_id(call.id),
                tool_call_id=call.id,
                content=call.result,
                metadata={"outcomeUnknown": True} if call.outcome_unknown else None,
            )


def _call(call: ToolCall) -> core.ToolCall:
    arguments = msgspec.json.encode(call.arguments).decode()
    return core.ToolCall(
        id=call.id, function=core.FunctionCall(name=call.name, arguments=arguments)
    )
