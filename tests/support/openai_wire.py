"""The scripted model's side of Chat Completions."""

import json
import re

from tests.support import openai_rules, sdk_types
from tests.support.wire import (
    COMPLETION_TOKENS,
    PROMPT_TOKENS,
    ObjectionError,
    Wire,
    blocks_of,
    halves,
    text_of,
)

_OTHER_PROVIDERS_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")


class OpenAIWire(Wire):
    """The model's name says which provider's rules apply."""

    def __init__(self, body):
        super().__init__(body)
        self._calls = 0
        self._signature = "sig_of_a_reply_without_thoughts"

    @staticmethod
    def request_type():
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

        return CompletionCreateParamsStreaming

    def _is(self, pattern):
        return re.match(pattern, self.body["model"])

    @property
    def forbids_calls(self):
        """vLLM, which names models as their repositories, turns a format into a grammar."""
        return self._is("Qwen/") and "response_format" in self.body

    def check(self):
        body = self.body
        extra = () if self._is(r"gpt-|o\d|mistral") else _OTHER_PROVIDERS_FIELDS
        if self._is("magistral"):  # Its thinking parts are not in OpenAI's types.
            body = body | {"messages": [_without_thinking(sent) for sent in body["messages"]]}
        sdk_types.check(body, self.request_type(), extra=extra)
        openai_rules.check_settings(body)
        openai_rules.check_functions(tool["function"] for tool in body.get("tools", ()))
        openai_rules.check_format(body.get("response_format", {}).get("json_schema", {}))
        if "max_tokens" in body and openai_rules.reasons(body["model"]):
            raise openai_rules.unsupported("max_tokens", " Use 'max_completion_tokens' instead.")
        effort = body.get("reasoning_effort", "none" if self._is(r"gpt-5\.4") else "medium")
        if body.get("tools") and effort != "none" and self._is(r"gpt-(5\.[4-9]|[6-9])"):
            raise ObjectionError(
                f"Function tools with reasoning_effort are not supported for {body['model']} in "
                "/v1/chat/completions. Use /v1/responses, or set reasoning_effort to 'none'.",
                "reasoning_effort",
            )
        openai_rules.check_effort(body["model"], body.get("reasoning_effort"), "reasoning_effort")
        self._check_messages(body["messages"])

    def _check_messages(self, messages):
        waiting, last_role = [], None
        for sent in [*messages, {"role": "end"}]:
            if sent["role"] == "tool" and sent["tool_call_id"] in waiting:
                waiting.remove(sent["tool_call_id"])
            elif sent["role"] == "tool":
                raise ObjectionError("A 'tool' message must answer a preceding call.", "messages")
            elif waiting:
                raise ObjectionError(f"These calls have no 'tool' message: {waiting}.", "messages")
            elif calls := sent.get("tool_calls"):
                self._check_calls(sent, calls)
                waiting = [call["id"] for call in calls]
            if (last_role, sent["role"]) == ("tool", "user") and self._is("m(ag)?istral"):
                raise ObjectionError("Unexpected role 'user' after role 'tool'")
            for block in blocks_of(sent.get("content")):
                if block["type"] == "image_url":
                    openai_rules.check_image(block["image_url"]["url"])
                elif block["type"] != "text":
                    raise ObjectionError("Content blocks must be text or image_url.", "messages")
            last_role = sent["role"]

    def _check_calls(self, sent, calls):
        for call in calls:
            openai_rules.check_name(call["function"]["name"])
            form = r"[a-zA-Z0-9]{9}" if self._is("m(ag)?istral") else r".{1,40}"
            if not re.fullmatch(form, call["id"]):
                raise ObjectionError(f"The call id {call['id']} does not match {form}.", "messages")
        if self._is("deepseek") and "reasoning_content" not in sent:
            raise ObjectionError("The `reasoning_content` must be passed back to the API.")
        if self._is("gemini-[3-9]") and "thought_signature" not in str(
            calls[0].get("extra_content")
        ):
            raise ObjectionError("Function call is missing a thought_signature.")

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
        self._signature = step.signature
        return self._delta({"reasoning_content": step.text})

    def call(self, call):
        first, second = halves(call.arguments)
        index, self._calls = self._calls, self._calls + 1
        function = {"name": call.name, "arguments": first}
        opening = {"index": index, "id": call.id, "type": "function", "function": function}
        if not index and self._is("gemini"):
            opening["extra_content"] = {"google": {"thought_signature": self._signature}}
        rest = {"index": index, "function": {"arguments": second}}
        return self._delta({"tool_calls": [opening]}) + self._delta({"tool_calls": [rest]})

    def error(self, message, code):
        return f"data: {json.dumps({'error': {'message': message, 'code': code}})}\n\n".encode()

    def end(self, reason=None):
        usage = {
            "prompt_tokens": PROMPT_TOKENS + self.cache_write,
            "prompt_tokens_details": {"cache_write_tokens": self.cache_write},
            "completion_tokens": COMPLETION_TOKENS,
            "total_tokens": PROMPT_TOKENS + self.cache_write + COMPLETION_TOKENS,
        }
        reason = {"refusal": "content_filter"}.get(reason, reason)
        finish = self._delta({}, reason or ("tool_calls" if self._calls else "stop"))
        return finish + self._frame(choices=[], usage=usage) + b"data: [DONE]\n\n"


def _without_thinking(message):
    if not isinstance(message.get("content"), list):
        return message
    return message | {"content": [b for b in message["content"] if b["type"] != "thinking"]}
