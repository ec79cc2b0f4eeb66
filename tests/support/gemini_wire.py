"""The scripted model's side of Gemini's `streamGenerateContent`.

model.wires[GeminiWire.PATH] = GeminiWire
"""

import json
import re
import uuid
from base64 import b64encode, urlsafe_b64decode

from google.genai import types
from pydantic import ValidationError

from tests.support.wire import COMPLETION_TOKENS, PROMPT_TOKENS

STAND_IN = "skip_thought_signature_validator"
CACHED_TOKENS, THOUGHT_TOKENS = 4, 2
"""The parts of what every model call reports."""
_SEAL = "gemini:"
_FIELDS = {
    "systemInstruction": types.Content,
    "generationConfig": types.GenerationConfig,
    "toolConfig": types.ToolConfig,
    "contents": types.Content,
    "tools": types.Tool,
}


def signatures_in(body):
    """Those that a request sends back, as the steps had them."""
    parts = (part for content in body["contents"] for part in content["parts"])
    return [found.removeprefix(_SEAL) for part in parts if (found := _signature(part))]


def _signature(part):
    return urlsafe_b64decode(part.get("thoughtSignature", "")).decode(errors="replace")


def _each(content, kind):
    return [part[kind] for part in content["parts"] if kind in part]


class GeminiWire:
    PATH = ":streamGenerateContent"

    def __init__(self, body):
        self.body = body
        self._signature = f"sig_{uuid.uuid4().hex}"
        self._called = False

    def objection(self):
        """Why the real service would refuse this request, if it would."""
        for name, value in self.body.items():
            if name not in _FIELDS:
                return f"Unknown name {name!r}."
            try:
                for each in value if isinstance(value, list) else [value]:
                    _FIELDS[name].model_validate_json(json.dumps(each))
            except ValidationError as error:
                return f"Invalid value at {name}: {error}"
        return next(self._faults(), None)

    def _faults(self):
        thinking = self.body.get("generationConfig", {}).get("thinkingConfig", {})
        level = thinking.get("thinking_level") or thinking.get("thinkingLevel")
        if level == "MINIMAL":  # Only some of the older Flash models have it.
            yield "Thinking level MINIMAL is not supported for this model."
        elif level not in (None, "LOW", "MEDIUM", "HIGH"):
            yield f"Invalid value at 'generation_config.thinking_config.thinking_level', {level!r}"
        names = [each["name"] for each in self._declarations()]
        if len(set(names)) < len(names):
            yield "Duplicate function declaration found."
        for each in self._declarations():
            if not re.fullmatch(r"[A-Za-z_][\w.:-]{0,63}", each["name"]):
                yield "Invalid function name. Must start with a letter or an underscore."
            schema = each.get("parameters_json_schema") or each.get("parametersJsonSchema")
            if schema and schema.get("type") != "object":
                yield "The parameters of a function must be of type object."
        contents, awaited = self.body["contents"], []
        asked = [
            i for i, each in enumerate(contents) if each["role"] == "user" and _each(each, "text")
        ]
        for index, content in enumerate(contents):
            if content["role"] not in ("user", "model"):
                yield f"Role {content['role']!r} is not supported."
            if not content.get("parts"):
                yield "contents.parts must not be empty."
            if [(r.get("id"), r["name"]) for r in _each(content, "functionResponse")] != awaited:
                yield "The function responses must match the calls of the turn before them."
            awaited = [(call.get("id"), call["name"]) for call in _each(content, "functionCall")]
            for signature in filter(None, map(_signature, content["parts"])):
                if signature != STAND_IN and not signature.startswith(_SEAL):
                    yield "Corrupted thought signature."
            first = next((part for part in content["parts"] if "functionCall" in part), None)
            if first and index > max(asked, default=-1) and not _signature(first):
                yield "Function call is missing a thought_signature in functionCall parts."
        if contents[-1]["role"] != "user":
            yield "Requests must end with a user turn."

    def _declarations(self):
        return [d for tool in self.body.get("tools", ()) for d in tool["functionDeclarations"]]

    def read(self):
        messages = []
        for content in self.body["contents"]:
            if results := _each(content, "functionResponse"):
                messages += [
                    {"role": "tool", "text": each["response"]["content"], "call_id": each["id"]}
                    for each in results
                ]
                continue
            role = "assistant" if content["role"] == "model" else "user"
            messages.append(message := {"role": role, "text": "\n".join(_each(content, "text"))})
            if images := _each(content, "inlineData"):
                message["images"] = [
                    b64encode(urlsafe_b64decode(image["data"])).decode() for image in images
                ]
            if calls := _each(content, "functionCall"):
                message["calls"] = [
                    {"id": call["id"], "name": call["name"], "arguments": call["args"]}
                    for call in calls
                ]
        system = _each(self.body.get("systemInstruction", {"parts": []}), "text")
        return "\n".join(system), messages, [each["name"] for each in self._declarations()]

    def _frame(self, part, usage=None, **fields):
        chunk = {"candidates": [{"content": {"role": "model", "parts": [part]}, **fields}]}
        chunk |= {"usageMetadata": usage} if usage else {}
        return f"data: {json.dumps(chunk)}\r\n\r\n".encode()

    def _signed(self, part):
        """Gemini signs a reply's first call, or else its last part."""
        signature = b64encode((_SEAL + self._signature).encode()).decode()
        return part if self._called else part | {"thoughtSignature": signature}

    def start(self):
        return b""

    def text(self, text):
        return self._frame({"text": text})

    def think(self, step):
        self._signature = step.signature
        wanted = self.body.get("generationConfig", {}).get("thinkingConfig")
        return self._frame({"text": step.text, "thought": True}) if wanted else b""

    def call(self, call):
        made = {"id": call.id, "name": call.name} | (
            {"args": call.arguments} if call.arguments else {}
        )
        part, self._called = self._signed({"functionCall": made}), True
        return self._frame(part)

    def error(self, message, code):
        error = {"code": 500, "message": message, "status": "INTERNAL"}
        return f"data: {json.dumps({'error': error})}\r\n\r\n".encode()

    def end(self, reason=None):
        usage = {
            "promptTokenCount": PROMPT_TOKENS,
            "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": COMPLETION_TOKENS - THOUGHT_TOKENS,
            "thoughtsTokenCount": THOUGHT_TOKENS,
            "totalTokenCount": PROMPT_TOKENS + COMPLETION_TOKENS,
        }
        reason = {None: "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}.get(reason, reason)
        return self._frame(self._signed({"text": ""}), usage, finishReason=reason)
