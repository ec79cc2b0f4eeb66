"""Makes a recording's replies from the SDK's messages, whichever cloud serves the model."""

from collections.abc import Mapping
from typing import Any

from claude_agent_sdk import AssistantMessage, StreamEvent, TextBlock, ToolUseBlock
from msgspec.structs import replace

from holodeck.backends.claude.reply import Reply
from holodeck.backends.protocols import Reasoning
from holodeck.recordings import format
from holodeck.recordings.tape import Take


class Recorder:
    """Hears the messages of one turn. The agent's replies stream, and a subagent's come whole."""

    def __init__(self, take: Take) -> None:
        self._replies = take.replies
        self._reply: Reply | None = None
        self._reasoning: list[str] = []
        self._names: dict[str, str] = {}
        self._places: dict[str | None, int] = {}
        """Where each reply of a subagent is. Its blocks come one by one."""

    def hear(self, message: object) -> None:
        match message:
            case StreamEvent(parent_tool_use_id=None):
                self._hear_stream(message.event)
            case AssistantMessage(parent_tool_use_id=str(), error=None):
                self._hear_subagent(message)

    def _hear_stream(self, event: Mapping[str, Any]) -> None:
        if event["type"] == "message_start":
            self._reply, self._reasoning, self._names = Reply(event["message"]), [], {}
        if not (reply := self._reply):
            return
        if isinstance(piece := reply.read(event), Reasoning):
            self._reasoning.append(piece.text)
        match event:
            case {"content_block": {"type": "tool_use", "id": call_id, "name": name}}:
                self._names[call_id] = name
        if reply.stop_reason:
            calls = tuple(
                format.Call.written(call_id, name, reply.written_arguments(call_id))
                for call_id, name in self._names.items()
            )
            said = "".join(reply.text), "".join(self._reasoning)
            self._replies.append(
                format.Reply(*said, calls, reply.finish_reason, reply.usage, reply.model)
            )
            self._reply = None

    def _hear_subagent(self, message: AssistantMessage) -> None:
        place = self._places.setdefault(message.message_id, len(self._replies))
        if place == len(self._replies):
            self._replies.append(format.Reply(within=message.parent_tool_use_id))
        reply = self._replies[place]
        for block in message.content:
            if isinstance(block, TextBlock):
                reply = replace(reply, text=reply.text + block.text)
            elif isinstance(block, ToolUseBlock):
                call = format.Call(block.id, block.name, block.input)
                reply = replace(reply, calls=(*reply.calls, call))
        usage = Reply({"usage": message.usage}).usage
        self._replies[place] = replace(reply, usage=usage, model=message.model)
