"""The scripted model's side of Chat Completions."""

import json

from tests.support.wire import COMPLETION_TOKENS, PROMPT_TOKENS, blocks_of, halves, text_of


class OpenAIWire:
    def __init__(self, body):
        self.body = body
        self._calls = 0

    def objection(self):
        """Why the real service would refuse this request, if it would."""
        return

    def read(self):
        system, messages = [], []
        for sent in self.body["messages"]:
            content = blocks_of(sent.get("content"))
            if sent["role"] in ("system", "developer"):
                system.append(text_of(content))
                continue
            message = {"role": sent["role"], "text": text_of(content)}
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

    def think(self, step):
        return self._delta({"reasoning_content": step.text})

    def call(self, call):
        first, second = halves(call.arguments)
        index, self._calls = self._calls, self._calls + 1
        function = {"name": call.name, "arguments": first}
        opening = {"index": index, "id": call.id, "type": "function", "function": function}
        rest = {"index": index, "function": {"arguments": second}}
        return self._delta({"tool_calls": [opening]}) + self._delta({"tool_calls": [rest]})

    def error(self, message):
        return f"data: {json.dumps({'error': {'message': message}})}\n\n".encode()

    def end(self, reason=None):
        usage = {
            "prompt_tokens": PROMPT_TOKENS,
            "completion_tokens": COMPLETION_TOKENS,
            "total_tokens": PROMPT_TOKENS + COMPLETION_TOKENS,
        }
        reason = {"refusal": "content_filter"}.get(reason, reason)
        finish = self._delta({}, reason or ("tool_calls" if self._calls else "stop"))
        return finish + self._frame(choices=[], usage=usage) + b"data: [DONE]\n\n"
