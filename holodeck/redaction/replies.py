"""Redacts what a model writes, as it streams."""

from collections.abc import AsyncGenerator, Iterator
from typing import TYPE_CHECKING

from anyio import to_thread
from msgspec.structs import replace

from holodeck.messages.errors import BackendSessionError, HoloDeckError
from holodeck.messages.exchange import Checkpoint, Compaction, ModelReply, Outdated, Reasoning
from holodeck.messages.values import Failure, ToolCall
from holodeck.personal_data.text import Stream
from holodeck.personal_data.values import Values

if TYPE_CHECKING:
    from holodeck.backends.protocols import BackendEvent, TurnContext
    from holodeck.seam import Ask


class Replies:
    """One backend session's. Once they have held a match, that session must ask nothing more.

    A backend remembers a reply as it was written, and would send it to the provider again.
    """

    def __init__(self, ask: "Ask", values: Values, *, is_summary: bool) -> None:
        self._ask, self._values, self._is_summary = ask, values, is_summary
        self._text, self._reasoning = Stream(values.redactor), Stream(values.redactor)
        self._is_thinking = self._is_outdated = False

    async def ask(self, message: str, turn: "TurnContext") -> AsyncGenerator["BackendEvent", None]:
        if self._is_outdated:  # The runtime replaces such a session, so this asks for a repair.
            raise BackendSessionError(
                "The model's reply does not fit response_format, and cannot be sent back for a "
                "repair, since it holds something that `redact` names.",
                retriable=True,
            )
        if self._is_summary:  # The turns may be older than the rules.
            message = await to_thread.run_sync(self._values.text, message)
        stream = self._ask(message, turn)
        try:
            async for event in stream:
                if isinstance(event, str) and event and not self._is_thinking:
                    if text := self._text.feed(event):
                        yield text
                else:
                    for each in self._redacted(event):
                        yield each
        except Exception as error:
            # Our own errors are redacted where they are made, but not an embedder's backend's.
            if (said := self._values.text(str(error))) == str(error):
                raise
            if isinstance(error, HoloDeckError):
                raise replace(Failure.of(error), message=said).exception() from None
            raise BackendSessionError(f"{type(error).__name__}: {said}") from None
        finally:
            if isinstance(stream, AsyncGenerator):
                await stream.aclose()
        # After a failure or a cancel, what is held back is dropped: it may be most of a match.
        for each in self._rest():
            yield each

    def _redacted(self, event: "BackendEvent") -> Iterator["BackendEvent"]:
        match event:
            case str() if event:
                yield from self._rest_of_reasoning()
                yield from filter(None, [self._text.feed(event)])
            case Reasoning():
                self._is_thinking = True
                yield from map(Reasoning, filter(None, [self._reasoning.feed(event.text)]))
            case ModelReply(signature=None) | ToolCall():
                yield from self._rest()
                yield event
            case ModelReply():
                yield from self._rest()
                # A signature may hold the reasoning in a form that cannot be read.
                has_match = self._is_outdated or any(self._values.call(c) != c for c in event.calls)
                signature = None if has_match else self._values.signature(event.signature)
                yield from self._outdated(signature != event.signature)
                yield replace(event, signature=signature)
            case Compaction():
                text = self._values.text(event.text)
                yield from self._outdated(text != event.text)
                yield replace(event, text=text)
            case Checkpoint():
                yield from self._outdated(self._values.checkpoint(event) != event)
                yield event
            case _:
                yield event

    def _rest(self) -> Iterator["BackendEvent"]:
        yield from self._rest_of_reasoning()
        yield from filter(None, [self._text.flush()])
        yield from self._outdated(self._text.has_matched or self._reasoning.has_matched)

    def _rest_of_reasoning(self) -> Iterator[Reasoning]:
        self._is_thinking = False
        return map(Reasoning, filter(None, [self._reasoning.flush()]))

    def _outdated(self, has_matched: bool) -> Iterator[Outdated]:
        if has_matched and not self._is_outdated:
            self._is_outdated = True
            yield Outdated()
