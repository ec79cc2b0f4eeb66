"""The scripted model's side of Anthropic's Messages."""

import json
import uuid

from tests.support import anthropic_rules, sdk_types
from tests.support.wire import (
    COMPLETION_TOKENS,
    PROMPT_TOKENS,
    Wire,
    blocks_of,
    halves,
    plain,
    text_of,
)

_UNTYPED = ("temperature", "top_p")
"""Older models still take these, which the SDK's types have dropped."""


class AnthropicWire(Wire):
    def __init__(self, body):
        super().__init__(body)
        self._index = -1
        self._open = None
        self._called = False

    @staticmethod
    def request_type():
        from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming

        return MessageCreateParamsStreaming

    def check(self):
        typed = {name: value for name, value in self.body.items() if name not in _UNTYPED}
        sdk_types.check(typed | {"stream": True}, self.request_type())
        anthropic_rules.check(self.body)

    def read(self):
        messages = []
        for sent in self.body["messages"]:
            if sent["role"] == "system":
                continue
            # The CLI adds notes of its own to what the user said.
            blocks = [
                block
                for block in blocks_of(sent["content"])
                if not block.get("text", "").startswith("<system-reminder>")
            ]
            message = {"role": sent["role"], "text": text_of(blocks)}
            for block in blocks:
                if block["type"] == "tool_result":
                    text = text_of(block.get("content")).partition("\n\n<system-reminder>")[0]
                    messages.append({"role": "tool", "text": text, "call_id": block["tool_use_id"]})
                    for part in blocks_of(block.get("content")):
                        if part["type"] == "image":
                            messages[-1].setdefault("images", []).append(part["source"]["data"])
                elif block["type"] == "image":
                    message.setdefault("images", []).append(block["source"]["data"])
                elif block["type"] == "tool_use":
                    name = plain(block["name"])
                    seen = {"id": block["id"], "name": name, "arguments": block["input"]}
                    message.setdefault("calls", []).append(seen)
            if message != {"role": sent["role"], "text": ""}:
                messages.append(message)
        tools = [plain(tool["name"]) for tool in self.body.get("tools", ())]
        return text_of(self.body.get("system")), messages, tools

    def _frame(self, kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()

    def _close(self):
        was_open, self._open = self._open, None
        return self._frame("content_block_stop", index=self._index) if was_open else b""

    def _begin(self, **block):
        closing = self._close()
        self._index, self._open = self._index + 1, block["type"]
        return closing + self._frame("content_block_start", index=self._index, content_block=block)

    def _delta(self, **delta):
        return self._frame("content_block_delta", index=self._index, delta=delta)

    def start(self):
        message = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": self.body["model"],
            "content": [],
            "stop_reason": None,
            "usage": {"input_tokens": PROMPT_TOKENS, "output_tokens": 0},
        }
        return self._frame("message_start", message=message)

    def text(self, text):
        opening = b"" if self._open == "text" else self._begin(type="text", text="")
        return opening + self._delta(type="text_delta", text=text)

    def think(self, step):
        anthropic_rules.SIGNED[step.signature] = step.text
        frames = self._begin(type="thinking", thinking="", signature="")
        frames += self._delta(type="thinking_delta", thinking=step.text)
        return frames + self._delta(type="signature_delta", signature=step.signature)

    def call(self, call):
        self._called = True
        offered = {plain(tool["name"]): tool["name"] for tool in self.body.get("tools", ())}
        name = offered.get(call.name, call.name)
        frames = self._begin(type="tool_use", id=call.id, name=name, input={})
        for half in halves(call.arguments):
            frames += self._delta(type="input_json_delta", partial_json=half)
        return frames + self._close()

    def error(self, message, code):
        return self._frame("error", error={"type": code or "api_error", "message": message})

    def end(self, reason=None):
        reason = {"length": "max_tokens"}.get(reason, reason)
        delta = {
            "stop_reason": reason or ("tool_use" if self._called else "end_turn"),
            "stop_sequence": None,
        }
        usage = {
            "output_tokens": COMPLETION_TOKENS,
            "cache_creation_input_tokens": self.cache_write,
        }
        frames = self._close() + self._frame("message_delta", delta=delta, usage=usage)
        return frames + self._frame("message_stop")
