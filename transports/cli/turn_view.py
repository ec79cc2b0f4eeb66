"""Puts one turn's events on the screen."""

from itertools import groupby
from typing import Any, Literal

from rich.text import Text

from holodeck import Event, Reset, TextChunk, ToolFinished, ToolStarted, Turn, TurnEnded
from transports.cli import wording
from transports.cli.reporting import show_error
from transports.cli.safe_text import SafeStream, safe
from transports.cli.screen import Screen

Detail = Literal["quiet", "normal", "verbose"]
THINKING = "Thinking…"


class TurnView:
    def __init__(self, turn: Turn, screen: Screen, detail: Detail) -> None:
        self._turn = turn
        self._screen = screen
        self._detail = detail
        self._seen = 0
        self._text = SafeStream()
        self._running: dict[str, ToolStarted] = {}

    async def follow(self) -> TurnEnded:
        """Show the events up to the last. After an interruption, it goes on where it left off."""
        async for batch in self._turn.batches(self._seen):
            for event in _joined(batch):
                self._seen = event.seq
                self._show(event)
                if isinstance(event, TurnEnded):
                    return event
        raise AssertionError("Every turn ends with TurnEnded.")

    def _show(self, event: Event) -> None:
        if isinstance(event, TextChunk):
            self._screen.reply(self._text.feed(event.text))
            return
        self._screen.reply(self._text.flush())
        self._screen.end_reply()
        match event:
            case ToolStarted():
                self._running[event.call_id] = event
            case ToolFinished():
                started = self._running.pop(event.call_id, None)
                self._tool(event, started.arguments if started else {})
            case Reset():
                self._note("Part of that reply was lost. This is what was kept:")
                self._screen.reply(self._text.feed(event.content))
            case TurnEnded():
                self._ending(event)
        names = ", ".join(safe(call.name) for call in self._running.values())
        shown = names and self._detail != "quiet"
        self._screen.doing(f"[Tool] {names} → running" if shown else THINKING)

    def _tool(self, call: ToolFinished, arguments: dict[str, Any]) -> None:
        if self._detail != "quiet":
            status = "error" if call.is_error else "success"
            self._screen.show(wording.tool_line(call.name, status, call.duration))
        if self._detail == "verbose":
            self._screen.show(*wording.tool_details(arguments, call.result))
        elif call.is_error:
            reason = " ".join(safe(call.result[:1000]).split())
            self._note(f"  {reason[:200]}{'…' * (len(reason) > 200)}")

    def _ending(self, ended: TurnEnded) -> None:
        if ended.failure:
            show_error(ended.failure.message)
        elif ended.status == "cancelled":
            self._note("Cancelled.")
        elif ended.status == "completed" and ended.seq == 1:
            self._note("The model's reply was empty.")
        if self._detail == "verbose":
            self._note(wording.cost(ended))

    def _note(self, text: str) -> None:
        if self._detail != "quiet":
            self._screen.show(Text(text, "dim"))


def _joined(batch: list[Event]) -> list[Event]:
    """The batch with each run of text as one chunk, so that a fast model costs few redraws."""
    events: list[Event] = []
    for is_text, grouped in groupby(batch, lambda event: isinstance(event, TextChunk)):
        run = list(grouped)
        text = "".join(event.text for event in run if isinstance(event, TextChunk))
        events += [TextChunk(run[-1].turn_id, run[-1].seq, text)] if is_text else run
    return events
