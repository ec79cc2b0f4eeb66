"""Gathers a reply from the chunks of one of Semantic Kernel's own chat services."""

import json
from collections.abc import Iterator, Mapping

from semantic_kernel.contents import (
    FinishReason,
    FunctionCallContent,
    ReasoningContent,
    StreamingChatMessageContent,
    TextContent,
)

from holodeck.messages import values
from holodeck.messages.exchange import Reasoning
from holodeck.messages.values import TokenUsage, storable
from holodeck.providers.protocol import RawCall

_FINISH_REASONS: dict[FinishReason, values.FinishReason] = {
    FinishReason.LENGTH: "length",
    FinishReason.CONTENT_FILTER: "refusal",
}


class Reply:
    """What has come of one reply so far."""

    def __init__(self) -> None:
        self.usage = TokenUsage()
        self.finish_reason: values.FinishReason | None = None
        self.calls: list[RawCall] = []
        self.signature: bytes | None = None
        self.thinking = self.answering = False
        """Whether the last thing that came was reasoning, and whether any text has come."""
        self._call_at: dict[int | None, RawCall] = {}

    def read(self, chunk: StreamingChatMessageContent) -> Iterator[str | Reasoning]:
        for item in chunk.items:
            if isinstance(item, FunctionCallContent):
                self._read_call(item)
            elif isinstance(item, TextContent) and item.text:
                yield storable(item.text)
            elif isinstance(item, ReasoningContent) and item.text:
                yield Reasoning(storable(item.text))
        if chunk.finish_reason:
            self.finish_reason = _FINISH_REASONS.get(chunk.finish_reason, "stop")
        if usage := chunk.metadata.get("usage"):
            sent, written = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
            cached = _count(usage, "prompt_tokens_details", "cached_tokens")
            thought = _count(usage, "completion_tokens_details", "reasoning_tokens")
            cache_write = _count(usage, "prompt_tokens_details", "cache_write_tokens")
            self.usage = TokenUsage(sent, written, sent + written, cached, thought, cache_write)

    def _read_call(self, item: FunctionCallContent) -> None:
        call = self._call_at.get(item.index)
        whole = isinstance(item.arguments, Mapping)
        if call is None or (item.name and (whole or not item.id or item.id != call.id)):
            call = self._call_at[item.index] = RawCall(item.id or "", item.name or "")
            self.calls.append(call)
        if isinstance(item.arguments, Mapping):
            call.arguments = json.dumps(dict(item.arguments))
        else:
            call.arguments += item.arguments or ""
        self.signature = self.signature or item.metadata.get("thought_signature")


def _count(holder: object, *path: str) -> int:
    for name in path:
        holder = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
    return holder if isinstance(holder, int) else 0
