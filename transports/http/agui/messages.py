"""The messages that an AG-UI client holds during a run, from which a snapshot is made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ag_ui import core

from holodeck import Reset
from holodeck.hosting import PARAGRAPH_BREAK


@dataclass(slots=True)
class ModelReply:
    """One reply of the model, as far as the client has had it: reasoning, text, and then calls."""

    id: str
    reasoning: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    calls: list[core.ToolCall] = field(default_factory=list)

    @property
    def reasoning_id(self) -> str:
        return f"{self.id}-reasoning"


class ClientMessages:
    """What the client brought to the run, and what the turn has added to that."""

    def __init__(self, brought: Sequence[core.Message], turn_id: str) -> None:
        self._turn_id = turn_id
        self._earlier = _without_turn(brought, turn_id)
        self._replies: list[ModelReply] = []
        self._results: dict[str, core.ToolMessage] = {}
        self._emptied: list[core.Message] = []
        """What stands in for reasoning that the client must drop, and will be filled next."""
        if any(m.role == "reasoning" and belongs_to(m, turn_id) for m in brought):
            self._emptied = [core.ReasoningMessage(id=ModelReply(turn_id).reasoning_id, content="")]
        self.has_part_of_turn = len(self._earlier) < len(brought)
        """Whether an earlier run, which broke off, gave the client some of this very turn."""

    def reply(self, *, for_call: bool = False) -> ModelReply:
        """The reply that is being added to. Text or reasoning after a call begins the next.

        Replies get the ids that the transcript gives them, so that a later run knows them.
        """
        if not self._replies or (self._replies[-1].calls and not for_call):
            number = len(self._replies)
            self._replies.append(ModelReply(self._turn_id + (f"-{number}" if number else "")))
        return self._replies[-1]

    @property
    def is_amid_text(self) -> bool:
        return bool(self._replies and self._replies[-1].text and not self._replies[-1].calls)

    def brought_result(self, call_id: str) -> bool:
        return any(m.role == "tool" and m.tool_call_id == call_id for m in self._earlier)

    def add_result(self, result: core.ToolMessage) -> None:
        self._results[result.tool_call_id] = result

    def reset(self, reset: Reset) -> bool:
        """Keep only the text and reasoning of `reset`. Tells whether that changed anything."""
        before = self._said()
        text, reasoning = reset.content, reset.reasoning
        if self._replies and not self._replies[-1].calls:
            dropped = self._replies.pop()
            if dropped.reasoning:
                self._emptied = [core.ReasoningMessage(id=dropped.reasoning_id, content="")]
        for reply in self._replies:
            reply.text, text = _split(text, like=reply.text)
            text = text.removeprefix(PARAGRAPH_BREAK) if reply.text else text
            reply.reasoning, reasoning = _split(reasoning, like=reply.reasoning)
        if text or reasoning:
            rest = self.reply()
            rest.text, rest.reasoning = [text] if text else [], [reasoning] if reasoning else []
        return self._said() != before

    def snapshot(self) -> core.MessagesSnapshotEvent:
        results = dict(self._results)
        messages: list[core.Message] = []
        for message in (*self._earlier, *self._added()):
            messages.append(message)
            if message.role == "assistant":
                messages += [results.pop(c.id) for c in message.tool_calls or () if c.id in results]
        # Given a snapshot without any reasoning, the official client keeps all that it has.
        if not any(message.role == "reasoning" for message in messages):
            messages += self._emptied
        return core.MessagesSnapshotEvent(messages=[*messages, *results.values()])

    def _said(self) -> list[tuple[str, str]]:
        return [("".join(reply.reasoning), "".join(reply.text)) for reply in self._replies]

    def _added(self) -> Iterator[core.Message]:
        for reply, (reasoning, text) in zip(self._replies, self._said(), strict=True):
            if reasoning:
                yield core.ReasoningMessage(id=reply.reasoning_id, content=reasoning)
            if text or reply.calls:
                yield core.AssistantMessage(
                    id=reply.id, content=text or None, tool_calls=reply.calls or None
                )


def result_id(call_id: str) -> str:
    return f"{call_id}-result"


def without_stand_ins(run: core.RunAgentInput) -> list[core.Message]:
    """CopilotKit adds its answer to an interrupt as the call's result, which hides the real one."""
    answered = {entry.interrupt_id for entry in run.resume or ()}
    return [
        m
        for m in run.messages
        if not (
            m.role == "tool" and m.tool_call_id in answered and m.id != result_id(m.tool_call_id)
        )
    ]


def belongs_to(message: core.Message, turn_id: str) -> bool:
    """Whether the message is one of the turn's replies, or the reasoning of one."""
    return message.role in ("assistant", "reasoning") and message.id.startswith(turn_id)


def _without_turn(messages: Sequence[core.Message], turn_id: str) -> list[core.Message]:
    calls = {
        call.id
        for message in messages
        if message.role == "assistant" and belongs_to(message, turn_id)
        for call in message.tool_calls or ()
    }
    return [
        message
        for message in messages
        if not belongs_to(message, turn_id)
        and not (message.role == "tool" and message.tool_call_id in calls)
    ]


def _split(text: str, like: list[str]) -> tuple[list[str], str]:
    """As much of the text's start as `like` holds, and the rest."""
    length = sum(map(len, like))
    return [text[:length]], text[length:]
