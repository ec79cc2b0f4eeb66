"""Reads a chat completion's events, with reasoning in any of the places where servers put it."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from holodeck.messages.exchange import Reasoning
from holodeck.messages.values import FinishReason, TokenUsage
from holodeck.providers.apis.reader import Pieces, ReplyReader, UnfinishedError, usage
from holodeck.providers.apis.think_tags import ThinkTags
from holodeck.providers.failures import RejectionError
from holodeck.providers.protocol import RawCall

_FINISH_REASONS: dict[str, FinishReason] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
    "safety": "refusal",
    "sensitive": "refusal",
}
_FAILED = {"error", "abort", "network_error", "insufficient_system_resource"}


class Echo(Struct, omit_defaults=True):
    """A signature's content: how to give a reply's reasoning back as it came."""

    place: str = ""
    """The field that held the reasoning's text, or the tag that opened it."""
    part: dict[str, Any] = {}
    """The other fields of a thinking part in `content`."""
    fields: dict[str, Any] = {}
    """Fields of the message that go back as they are."""
    calls: list[Any] = []
    """Each call's `extra_content`."""


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    tool_calls: list[_CallDelta] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: list[dict[str, Any]] | None = None
    extra_content: Any = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None

    def counted(self) -> TokenUsage:
        sent, written = self.prompt_tokens or 0, self.completion_tokens or 0
        prompt = self.prompt_tokens_details or _Details()
        reasoning = (self.completion_tokens_details or _Details()).reasoning_tokens
        # Gemini and xAI count reasoning in the total alone.
        unlisted = max(0, (self.total_tokens or 0) - sent - written)
        cached = prompt.cached_tokens or self.prompt_cache_hit_tokens  # DeepSeek
        cache_write = prompt.cache_write_tokens or self.cache_creation_input_tokens  # LiteLLM
        return usage(sent, written + unlisted, cached, reasoning or unlisted, cache_write)


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Any = None

    def ends_before(self, call_id: str, name: str, arguments: str) -> bool:
        """Some servers send whole calls under one index and id; some repeat both in each piece."""
        if name and self.name:
            if name != self.name or (call_id and call_id != self.id):
                return True
            if not (self.id or self.arguments):
                return True
        if not (arguments.lstrip().startswith("{") and self.arguments):
            return False
        if not self.arguments[-1].rstrip().endswith("}"):
            return False
        try:
            msgspec.json.decode("".join(self.arguments))
        except ValueError:
            return False
        return True


class ChatReader(ReplyReader):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._echo = Echo()
        self._tags = ThinkTags()
        self._refused = False
        self._made: list[_Call] = []
        self._call_at: dict[int | None, _Call] = {}
        self._details: list[tuple[dict[str, Any], list[str]]] = []
        """Each of OpenRouter's `reasoning_details`, with the pieces of its text."""

    def _take(self, line: bytes) -> Pieces:
        payload = line[5:].strip()
        if payload == b"[DONE]":
            self._finish(self._finish_reason or "stop")
            self.ended = True
        if payload in (b"", b"[DONE]"):
            return ()
        chunk = _decode(payload)
        if chunk.usage:
            self.usage = chunk.usage.counted()
        choice = chunk.choices[0] if chunk.choices else _Choice()
        # OpenRouter follows a cut reply with an error that says no more than that.
        cut = self._finish_reason == "length" and self.answering
        if (error := chunk.error or choice.error) and not cut:
            rejection = RejectionError(None, error)
            if self._finish_reason == "length":  # Its code, 400, would blame the user's message.
                rejection = RejectionError(None, f"{rejection} (Raise model.max_tokens.)")
            raise rejection
        pieces = self._take_delta(choice.delta) if choice.delta else ()
        if choice.finish_reason and not cut:
            self._finish(choice.finish_reason)
        return pieces

    def _finish(self, said: str) -> None:
        reason = said.partition(":")[0].lower()
        if reason in _FAILED:
            raise UnfinishedError(f"it gave up, for the reason {said[:100]!r}")
        usual = self._finish_reason or "stop"
        self._finish_reason = "refusal" if self._refused else _FINISH_REASONS.get(reason, usual)

    def _take_delta(self, delta: _Delta) -> Pieces:
        pieces: list[str | Reasoning] = []
        thought = self._take_details(delta.reasoning_details) if delta.reasoning_details else ""
        if isinstance(delta.reasoning, str) and delta.reasoning and not delta.reasoning_content:
            self._echo.place, thought = "reasoning", delta.reasoning
        elif delta.reasoning_content:
            self._echo.place, thought = "reasoning_content", delta.reasoning_content
        elif delta.reasoning_content is not None:  # DeepSeek wants even an empty one back.
            self._echo.place = self._echo.place or "reasoning_content"
        if thought:
            pieces.append(Reasoning(thought))
        if isinstance(text := delta.content, list):
            text = self._take_parts(text, pieces)
        if text:
            pieces += (text,) if self._tags.passed else self._tags.split(text)
        if delta.refusal:
            self._refused = True
            pieces.append(delta.refusal)
        if delta.extra_content and "thought_signature" in str(delta.extra_content):
            self._echo.fields["extra_content"] = delta.extra_content
        for call in delta.tool_calls or ():
            self._take_call(call)
        return pieces

    def _take_parts(self, parts: list[dict[str, Any]], pieces: list[str | Reasoning]) -> str:
        """Mistral's shape. Add the thinking parts to `pieces`, and give the others' text."""
        for part in parts:
            if part.get("type") == "thinking":
                self._echo.place = "content"
                if signature := part.get("signature"):
                    self._echo.part["signature"] = signature
                if thought := _text_of(part.get("thinking")):
                    pieces.append(Reasoning(thought))
        return _text_of(parts)

    def _take_details(self, details: list[dict[str, Any]]) -> str:
        """Join the pieces of each detail, since a signature covers the whole. Give their text."""
        thought = ""
        for detail in details:
            last = self._details[-1][0] if self._details else {}
            same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
            text = _text_of(detail.get("text") or detail.get("summary"))
            if not (last and same) or "data" in detail or (text and last.get("signature")):
                self._details.append(({}, []))
            whole, texts = self._details[-1]
            whole |= {key: value for key, value in detail.items() if value or key not in whole}
            texts.append(text)
            thought += text
        return thought

    def _take_call(self, delta: _CallDelta) -> None:
        function = delta.function or _Function()
        call_id, name, arguments = delta.id or "", function.name or "", function.arguments
        if isinstance(arguments, dict):
            arguments = msgspec.json.encode(arguments).decode()
        call = last = self._call_at.get(delta.index)
        if last and last.arguments == ["{}"] and arguments and arguments.strip() and not name:
            last.arguments.clear()  # It only held the place of the arguments.
        if call is None or call.ends_before(call_id, name, arguments or ""):
            call = self._call_at[delta.index] = _Call(name=name or (last.name if last else ""))
            self._made.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        call.extra = delta.extra_content or call.extra
        if arguments:
            call.arguments.append(arguments)
        if arguments or name:
            self._advance(thinking=False)

    def _rest(self) -> Pieces:
        return self._tags.rest()

    def _calls(self) -> list[RawCall]:
        return [RawCall(call.id, call.name, "".join(call.arguments)) for call in self._made]

    def _signed(self) -> Echo | None:
        echo = self._echo
        echo.place = self._tags.opening or echo.place
        if any(call.extra for call in self._made):
            echo.calls = [call.extra for call in self._made]
        for detail, texts in self._details:
            if text := "".join(texts):
                detail["summary" if detail.get("summary") else "text"] = text
            echo.fields.setdefault("reasoning_details", []).append(detail)
        return echo if echo != Echo() else None


def _text_of(content: object) -> str:
    match content:
        case str():
            return content
        case list():
            return "".join(map(_text_of, content))
        case {"type": "text", "text": str(text)}:
            return text
    return ""
