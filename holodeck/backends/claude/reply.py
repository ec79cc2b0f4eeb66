"""Puts one reply of the model together from the events of its stream."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from holodeck.backends.claude.calls import Request
from holodeck.backends.claude.thinking import Thought
from holodeck.backends.protocols import Reasoning
from holodeck.messages.errors import BrokenReplyError
from holodeck.messages.values import FinishReason, TokenUsage, nests_too_deeply, storable

_PROMPT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_FINISH_REASONS: dict[str, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
_LONG_NUMBER = re.compile(r"\d{16}")
_UNPARSED = "__unparsedToolInput"
"""The one argument that the CLI leaves of a call whose JSON it cannot read."""


class Reply:
    """One request's text, thinking, calls and usage, as far as they have come."""

    def __init__(self, start: Mapping[str, Any]) -> None:
        self.model: str = start.get("model") or ""
        self.requests: dict[str, Request] = {}
        self.thoughts: list[Thought] = []
        self.text: list[str] = []
        self.spoke = self.reasoned = False
        self.stop_reason: str | None = None
        self._usage = dict(start.get("usage") or {})
        self._block: dict[str, Any] = {}
        self._pieces: list[str] = []
        self._arguments: dict[str, list[str]] = {}
        self._placed = 0

    @property
    def finish_reason(self) -> FinishReason:
        return _FINISH_REASONS.get(self.stop_reason or "", "stop")

    @property
    def is_working(self) -> bool:
        """Whether it is thinking or writing a call, of which the service may show nothing."""
        return self._block.get("type") not in (None, "text")

    @property
    def usage(self) -> TokenUsage:
        prompt = sum(self._usage.get(name) or 0 for name in _PROMPT_TOKENS)
        completion = self._usage.get("output_tokens") or 0
        cached = self._usage.get("cache_read_input_tokens") or 0
        thinking = (self._usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
        written = self._usage.get("cache_creation_input_tokens") or 0
        for_an_hour = (self._usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
        parts = cached, thinking, written, for_an_hour or 0
        return TokenUsage(prompt, completion, prompt + completion, *parts)

    def read(self, event: Mapping[str, Any]) -> str | Reasoning | None:
        """Take in an event, and give what a user should see of it."""
        match event:
            case {"delta": {"type": "text_delta", "text": text}} if text:
                self.spoke = self.spoke or not text.isspace()
                self.text.append(storable(text))
                return self.text[-1]
            case {"delta": {"type": "thinking_delta", "thinking": text}} if text:
                gap = "\n\n" if self.reasoned and not self._pieces else ""
                self.reasoned = True
                self._pieces.append(text)
                return Reasoning(gap + storable(text))
            case {"delta": {"type": "signature_delta", "signature": signature}}:
                self._block["signature"] = signature
            case {"delta": {"type": "input_json_delta", "partial_json": text}}:
                self._pieces.append(text)
            case {"type": "content_block_start", "content_block": block}:
                self._open_block(block)
            case {"type": "content_block_stop"}:
                self._close_block()
            case {"type": "message_delta", "delta": delta}:
                self.stop_reason = delta.get("stop_reason")
                self._usage |= {name: n for name, n in (event.get("usage") or {}).items() if n}
        return None

    def add_call(self, call_id: str, name: str, arguments: dict[str, Any]) -> None:
        """Take in a call as the CLI has read it."""
        if call_id in self.requests:
            raise BrokenReplyError("The model gave two calls one id.")
        request = Request(call_id, name, arguments, malformed=_UNPARSED in arguments)
        written = self.written_arguments(call_id)
        # The CLI is JavaScript, which rounds an integer past 2^53.
        if _LONG_NUMBER.search(written):
            with suppress(ValueError, RecursionError):
                exact = msgspec.json.decode(written, type=dict[str, Any])
                request = request._replace(arguments=exact)
        if nests_too_deeply(request.arguments):
            request = request._replace(arguments={}, malformed=True)
        self.requests[call_id] = request

    def written_arguments(self, call_id: str) -> str:
        """A call's JSON, just as the model wrote it."""
        return "".join(self._arguments.get(call_id, ()))

    def _open_block(self, block: Mapping[str, Any]) -> None:
        self._block, self._pieces = dict(block), []
        if block["type"] == "tool_use":
            self._arguments[block["id"]] = self._pieces
        if block["type"] in ("tool_use", "text"):
            for thought in self.thoughts[self._placed :]:
                thought.before_call = block.get("id")
            self._placed = len(self.thoughts)

    def _close_block(self) -> None:
        match self._block:
            case {"type": "thinking", "signature": signature} if signature:
                text = storable(self._block.get("thinking", "") + "".join(self._pieces))
                block = {"type": "thinking", "thinking": text, "signature": signature}
                self.thoughts.append(Thought(block))
            case {"type": "redacted_thinking"}:
                self.thoughts.append(Thought(self._block))
        self._block = {}
