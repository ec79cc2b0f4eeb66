"""The scripted model's side of OpenAI's Responses API."""

import json
import uuid

from tests.support import openai_rules, sdk_types
from tests.support.wire import COMPLETION_TOKENS, PROMPT_TOKENS, ObjectionError, Wire, halves

_REASONED = "_reasoned"
"""Ends the id of an item that followed reasoning. The two ids are otherwise the same."""


class ResponsesWire(Wire):
    def __init__(self, body):
        super().__init__(body)
        self._output = []
        self._message = self._phase = None

    @staticmethod
    def request_type():
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

        return ResponseCreateParamsStreaming

    def check(self):
        body = self.body
        sdk_types.check(body, self.request_type())
        openai_rules.check_settings(body)
        openai_rules.check_functions(body.get("tools", ()))
        openai_rules.check_format(body.get("text", {}).get("format", {}))
        if body.get("max_output_tokens", 16) < 16:
            raise ObjectionError("Invalid 'max_output_tokens': below 16.", "max_output_tokens")
        if body["model"].startswith("gpt-4") and body.get("include"):
            raise ObjectionError("Encrypted content is not supported with this model.", "include")
        if body["model"].startswith("gpt-4") and body.get("reasoning"):
            raise openai_rules.unsupported("reasoning.effort")
        effort = body.get("reasoning", {}).get("effort")
        openai_rules.check_effort(body["model"], effort, "reasoning.effort")
        self._check_reasoning(body["input"])
        self._check_calls(body["input"])

    def _check_reasoning(self, items):
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            name = item.get("id", "")
            if item.get("type") != "reasoning":
                if name.endswith(_REASONED) and before.get("type") != "reasoning":
                    raise ObjectionError(
                        f"Item '{name}' was provided without its 'reasoning' item."
                    )
            elif not item.get("encrypted_content") and self.body.get("store") is False:
                raise ObjectionError(f"Item with id '{name}' not found.", "input", status=404)
            elif name.removeprefix("rs_") not in after.get("id", ""):
                raise ObjectionError(
                    f"Item '{name}' of type 'reasoning' was provided without its required "
                    "following item.",
                    "input",
                )

    def _check_calls(self, items):
        waiting = []
        for item in [*items, {}]:
            match item.get("type"):
                case "function_call":
                    openai_rules.check_name(item["name"])
                    waiting.append(item["call_id"])
                case "function_call_output" if item["call_id"] in waiting:
                    waiting.remove(item["call_id"])
                case "function_call_output":
                    raise ObjectionError(f"No tool call found for the output {item['call_id']}.")
                case kind if waiting and kind != "reasoning":
                    raise ObjectionError(f"No tool output found for tool call {waiting[0]}.")
            for url in _images(item):
                openai_rules.check_image(url)

    def read(self):
        messages = []
        for item in self.body["input"]:
            match item.get("type", "message"):
                case "message":
                    messages.append({"role": item["role"], "text": _text(item["content"])})
                    if images := _images(item):
                        messages[-1]["images"] = [url.partition(",")[2] for url in images]
                case "function_call":
                    if messages[-1]["role"] != "assistant":
                        messages.append({"role": "assistant", "text": ""})
                    arguments = json.loads(item["arguments"])
                    seen = {"id": item["call_id"], "name": item["name"], "arguments": arguments}
                    messages[-1].setdefault("calls", []).append(seen)
                case "function_call_output":
                    result = {"role": "tool", "text": item["output"], "call_id": item["call_id"]}
                    messages.append(result)
        tools = [tool["name"] for tool in self.body.get("tools", ())]
        return self.body.get("instructions", ""), messages, tools

    def _frame(self, kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()

    def _id(self, prefix):
        if self._output and self._output[-1]["type"] == "reasoning":
            return self._output[-1]["id"].replace("rs_", prefix) + _REASONED
        return prefix + uuid.uuid4().hex

    def _item(self, stage, item):
        frame = self._frame(
            f"response.output_item.{stage}", output_index=len(self._output), item=item
        )
        if stage == "done":
            self._output.append(item)
        return frame

    def _end_message(self):
        message, self._message = self._message, None
        return self._item("done", message | {"status": "completed"}) if message else b""

    def start(self):
        return self._frame("response.created", response={"status": "in_progress", "output": []})

    def text(self, text):
        frames = b""
        if not self._message:
            message = {
                "type": "message",
                "id": self._id("msg_"),
                "role": "assistant",
                "content": [],
                "phase": self._phase,
            }
            frames = self._item("added", message)
            part = {"type": "output_text", "text": "", "annotations": []}
            self._message = message | {"content": [part]}
        self._message["content"][0]["text"] += text
        return frames + self._frame("response.output_text.delta", delta=text)

    def phase(self, name):
        self._phase = name
        return self._end_message()

    def think(self, step):
        item = {"type": "reasoning", "id": f"rs_{uuid.uuid4().hex}", "summary": []}
        if self._output and self._output[-1]["type"] == "reasoning" and not self._message:
            item["id"] = self._output[-1]["id"]
        frames = self._end_message() + self._item("added", item)
        if self.body.get("reasoning", {}).get("summary"):
            frames += self._frame("response.reasoning_summary_text.delta", delta=step.text)
            item["summary"] = [{"type": "summary_text", "text": step.text}]
        if "reasoning.encrypted_content" in self.body.get("include", ()):
            item["encrypted_content"] = step.signature
        return frames + self._item("done", item)

    def call(self, call):
        frames = self._end_message()
        item = {
            "type": "function_call",
            "id": self._id("fc_"),
            "call_id": call.id,
            "name": call.name,
        }
        frames += self._item("added", item | {"arguments": ""})
        for half in halves(call.arguments):
            frames += self._frame("response.function_call_arguments.delta", delta=half)
        return frames + self._item("done", item | {"arguments": json.dumps(call.arguments)})

    def error(self, message, code):
        if code:
            failed = {"status": "failed", "error": {"code": code, "message": message}}
            return self._frame("response.failed", response=failed)
        return self._frame("error", message=message, code=None, param=None)

    def end(self, reason=None):
        frames = self._end_message()
        usage = {
            "input_tokens": PROMPT_TOKENS + self.cache_write,
            "input_tokens_details": {"cache_write_tokens": self.cache_write},
            "output_tokens": COMPLETION_TOKENS,
        }
        status = "incomplete" if reason else "completed"
        response = {"status": status, "output": self._output, "usage": usage}
        if reason:
            why = {"length": "max_output_tokens", "refusal": "content_filter"}[reason]
            response["incomplete_details"] = {"reason": why}
        return frames + self._frame(f"response.{status}", response=response)


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


def _images(item):
    parts = item["content"] if isinstance(item.get("content"), list) else ()
    return [part["image_url"] for part in parts if part["type"] == "input_image"]
