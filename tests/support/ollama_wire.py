"""The scripted model's side of Ollama's own API."""

import json

from tests.support.wire import COMPLETION_TOKENS, PROMPT_TOKENS, ObjectionError, Wire

# The server reads these, although its Python client does not send them.
_SERVERS_OWN = {"truncate", "shift"}
_KEYWORDS = {"type", "description", "enum", "items", "required", "properties", "anyOf"}


def _check_schema(schema):
    """The real server drops the other keywords without a word, which a test would not notice."""
    if not isinstance(schema, dict):
        raise ObjectionError("json: cannot unmarshal bool into Go value of type api.ToolProperty")
    if schema.keys() - _KEYWORDS or "$ref" in json.dumps(schema.get("items")):
        raise ObjectionError(f"The model would never see all of {schema}")
    for inner in (*schema.get("properties", {}).values(), *schema.get("anyOf", ())):
        _check_schema(inner)


class OllamaWire(Wire):
    content_type = "application/x-ndjson"

    @staticmethod
    def request_type():
        from ollama._types import ChatRequest

        return ChatRequest

    def check(self):
        import ollama

        body, options = self.body, self.body.get("options", {})
        unknown = body.keys() - self.request_type().model_fields.keys() - _SERVERS_OWN
        if unknown := unknown | (options.keys() - ollama.Options.model_fields.keys()):
            raise ObjectionError(f"unknown fields: {sorted(unknown)}")
        try:
            self.request_type().model_validate(body)
            ollama.Options.model_validate(options)
            for message in body["messages"]:
                images = [{"value": image} for image in message.get("images", ())]
                ollama.Message.model_validate(message | {"images": images})
        except ValueError as error:
            raise ObjectionError(str(error)) from None
        if body.get("think", False) not in (True, False, "low", "medium", "high", "max"):
            raise ObjectionError(f'invalid think value: "{body["think"]}"')
        for tool in body.get("tools", ()):
            _check_schema(tool["function"]["parameters"])
        if body.get("think") and body["model"].startswith("llama"):
            raise ObjectionError(f'"{body["model"]}" does not support thinking')
        if body.get("shift") is False and self._overflows():
            raise ObjectionError("the prompt is longer than the context length available")

    @property
    def forbids_calls(self):
        """`format` becomes a grammar that has no room for a call."""
        return "format" in self.body

    def _overflows(self):
        """A token here is a word, or a digit."""
        text = " ".join(message["content"] for message in self.body["messages"])
        tokens = len(text.split()) + sum(map(str.isdigit, text))
        return tokens >= self.body.get("options", {}).get("num_ctx", 4096)

    def read(self):
        system, messages = [], []
        for sent in self.body["messages"]:
            if sent["role"] == "system":
                system.append(sent["content"])
                continue
            message = {"role": sent["role"], "text": sent["content"]}
            if "images" in sent:
                message["images"] = sent["images"]
            for call in sent.get("tool_calls", ()):
                message.setdefault("calls", []).append({"id": call["id"], **call["function"]})
            if sent["role"] == "tool":
                message["call_id"] = sent["tool_call_id"]
            messages.append(message)
        tools = [tool["function"]["name"] for tool in self.body.get("tools", ())]
        return "\n".join(system), messages, tools

    def _line(self, message, done=False, **fields):
        message = {"role": "assistant", "content": ""} | message
        line = {"model": self.body["model"], "message": message, "done": done} | fields
        return f"{json.dumps(line)}\n".encode()

    def start(self):
        return b""

    def text(self, text):
        return self._line({"content": text})

    def think(self, step):
        return self._line({"thinking": step.text})

    def call(self, call):
        function = {"name": call.name, "arguments": call.arguments}
        return self._line({"tool_calls": [{"id": call.id, "function": function}]})

    def error(self, message, code):
        return f"{json.dumps({'error': message})}\n".encode()

    def end(self, reason=None):
        counts = {"prompt_eval_count": PROMPT_TOKENS, "eval_count": COMPLETION_TOKENS}
        return self._line(
            {}, True, done_reason="length" if reason == "length" else "stop", **counts
        )
