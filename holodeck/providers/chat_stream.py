"""Reads a chat completion's server-sent events into one reply, as loosely as providers write it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from holodeck.messages.values import TokenUsage


class StreamError(Exception):
    """The provider answered 200, but what followed was an error or was not a whole reply."""


class _Function(Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


@dataclass(slots=True)
class RawCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class ReplyReader:
    def __init__(self) -> None:
        self.text: list[str] = []
        self.calls: list[RawCall] = []
        self.usage = TokenUsage()
        self.finish_reason: str | None = None
        self._call_at: dict[int | None, RawCall] = {}
        self._partial = bytearray()
        self._stray = b""

    def feed(self, data: bytes) -> Iterator[str]:
        """Take the next bytes, and yield the text in them."""
        *lines, rest = data.split(b"\n")
        if self._partial and lines:
            lines[0] = bytes(self._partial + lines[0])
            self._partial.clear()
        self._partial += rest
        for line in lines:
            if line.startswith(b"data:"):
                if text := self._take(line[5:].strip()):
                    self.text.append(text)
                    yield text
            elif line and line[0] not in b":\r" and len(self._stray) < 500:
                self._stray += line[:500]

    def finish(self) -> Iterator[str]:
        """Yield the text of an unended last line, and raise unless the reply is whole."""
        yield from self.feed(b"\n")
        match self.finish_reason:
            case None if self._stray and not (self.text or self.calls):
                said = self._stray.decode(errors="replace")
                raise StreamError(f"its answer is not a stream of chat completion events: {said}")
            case None:
                raise StreamError("its stream stopped before the reply was complete")

    def _take(self, payload: bytes) -> str | None:
        if payload == b"[DONE]":
            self.finish_reason = self.finish_reason or "stop"
        if payload in (b"", b"[DONE]"):
            return None
        try:
            chunk = _decode(payload)
        except (ValueError, RecursionError) as error:
            raise StreamError(f"it sent an event that cannot be read ({error})") from None
        if chunk.error:
            raise StreamError(reason(chunk.error))
        if chunk.usage:
            sent, written = chunk.usage.prompt_tokens or 0, chunk.usage.completion_tokens or 0
            self.usage = TokenUsage(sent, written, sent + written)
        if not chunk.choices:
            return None
        choice = chunk.choices[0]
        self.finish_reason = choice.finish_reason or self.finish_reason
        if not (delta := choice.delta):
            return None
        for call in delta.tool_calls or ():
            self._take_call(call)
        return delta.content or delta.refusal

    def _take_call(self, delta: _CallDelta) -> None:
        function = delta.function or _Function()
        call = self._call_at.get(delta.index)
        # Some providers send each call whole, all under one index or under none.
        if call is None or (function.name and call.name and not (call.id and call.id == delta.id)):
            call = self._call_at[delta.index] = RawCall()
            self.calls.append(call)
        call.id = call.id or delta.id or ""
        call.name = call.name or function.name or ""
        if isinstance(function.arguments, dict):
            call.arguments.append(msgspec.json.encode(function.arguments).decode())
        elif function.arguments:
            call.arguments.append(function.arguments)


def reason(error: object) -> str:
    """The message in a provider's error, whichever of the usual shapes it has."""
    while isinstance(error, dict) and (inner := error.get("message") or error.get("error")):
        error = inner
    return str(error)[:1000]
