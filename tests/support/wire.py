"""How the scripted model reads requests and frames replies in each provider's protocol."""

import json
import re
import uuid

PROMPT_TOKENS, COMPLETION_TOKENS = 11, 7
"""What every model call reports."""


def plain(tool_name):
    return re.sub(r"^mcp__.+?__", "", tool_name)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text(content):
    return "\n".join(block["text"] for block in _blocks(content) if block["type"] == "text")


def _halves(arguments):
    text = json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


class OpenAIWire:
    def __init__(self, body):
        self.body = body
        self._calls = 0

    def read(self):
        system, messages = [], []
        for sent in self.body["messages"]:
            content = _blocks(sent.get("content"))
            if sent["role"] in ("system", "developer"):
                system.append(_text(content))
                continue
            message = {"role": sent["role"], "text": _text(content)}
            if images := [b["image_url"]["url"] for b in content if b["type"] == "image_url"]:
                message["images"] = [url.partition(",")[2] for url in images]
            for call in sent.get("tool_calls", ()):
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                seen = {"id": call["id"], "name": name, "arguments": json.loads(arguments)}
                message.setdefault("calls", []).append(seen)
            if sent["role"] == "tool":
                message["call_id"] = sent["tool_call_id"]
            messages.append(message)
        tools = [tool["function"]["name"] for tool in self.body.get("tools", ())]
        return "\n".join(system), messages, tools

    def _frame(self, **fields):
        chunk = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        return f"data: {json.dumps(chunk | fields)}\n\n".encode()

    def _delta(self, delta, finish_reason=None):
        return self._frame(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def start(self):
        return self._delta({"role": "assistant", "content": ""})

    def text(self, text):
        return self._delta({"content": text})

    def call(self, call):
        first, second = _halves(call.arguments)
        index, self._calls = self._calls, self._calls + 1
        function = {"name": call.name, "arguments": first}
        opening = {"index": index, "id": call.id, "type": "function", "function": function}
        rest = {"index": index, "function": {"arguments": second}}
        return self._delta({"tool_calls": [opening]}) + self._delta({"tool_calls": [rest]})

    def error(self, message):
        return f"data: {json.dumps({'error': {'message': message}})}\n\n".encode()

    def end(self):
        usage = {
            "prompt_tokens": PROMPT_TOKENS,
            "completion_tokens": COMPLETION_TOKENS,
            "total_tokens": PROMPT_TOKENS + COMPLETION_TOKENS,
        }
        finish = self._delta({}, "tool_calls" if self._calls else "stop")
        return finish + self._frame(choices=[], usage=usage) + b"data: [DONE]\n\n"


class AnthropicWire:
    def __init__(self, body):
        self.body = body
        self._index = -1
        self._open = None
        self._called = False

    def read(self):
        messages = []
        for sent in self.body["messages"]:
            if sent["role"] == "system":
                continue
            # The CLI adds notes of its own to what the user said.
            blocks = [
                block
                for block in _blocks(sent["content"])
                if not block.get("text", "").startswith("<system-reminder>")
            ]
            message = {"role": sent["role"], "text": _text(blocks)}
            for block in blocks:
                if block["type"] == "tool_result":
                    text = _text(block.get("content")).partition("\n\n<system-reminder>")[0]
                    messages.append({"role": "tool", "text": text, "call_id": block["tool_use_id"]})
                elif block["type"] == "image":
                    message.setdefault("images", []).append(block["source"]["data"])
                elif block["type"] == "tool_use":
                    name = plain(block["name"])
                    seen = {"id": block["id"], "name": name, "arguments": block["input"]}
                    message.setdefault("calls", []).append(seen)
            if message != {"role": sent["role"], "text": ""}:
                messages.append(message)
        tools = [plain(tool["name"]) for tool in self.body.get("tools", ())]
        return _text(self.body.get("system")), messages, tools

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

    def call(self, call):
        self._called = True
        offered = {plain(tool["name"]): tool["name"] for tool in self.body.get("tools", ())}
        name = offered.get(call.name, call.name)
        frames = self._begin(type="tool_use", id=call.id, name=name, input={})
        for half in _halves(call.arguments):
            frames += self._delta(type="input_json_delta", partial_json=half)
        return frames + self._close()

    def error(self, message):
        return self._frame("error", error={"type": "api_error", "message": message})

    def end(self):
        delta = {"stop_reason": "tool_use" if self._called else "end_turn", "stop_sequence": None}
        usage = {"output_tokens": COMPLETION_TOKENS}
        frames = self._close() + self._frame("message_delta", delta=delta, usage=usage)
        return frames + self._frame("message_stop")
