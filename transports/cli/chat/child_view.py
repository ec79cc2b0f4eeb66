"""What child agents do, as indented lines. Several may work at once, so each line is whole."""

from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from holodeck import (
    ChildEvent,
    Handoff,
    ReasoningChunk,
    Reset,
    TextChunk,
    ToolFinished,
    ToolProgress,
)
from transports.cli.terminal import wording
from transports.cli.terminal.safe_text import safe
from transports.teams import Below, Children


class ChildView:
    def __init__(self) -> None:
        self._children = Children()
        self._unended: dict[str, list[str]] = defaultdict(list)
        """The line that each child's turn is in the middle of."""

    def lines(self, event: ChildEvent) -> Iterator[Text]:
        for below in self._children.news(event):
            for line in self._lines(below):
                if line.plain.strip():
                    yield wording.child_line(len(below.path), below.agent, line)

    def _lines(self, below: Below) -> Iterator[Text]:
        event = below.event
        if isinstance(event, TextChunk):
            *ended, rest = event.text.split("\n")
            yield from (self._line(event.turn_id, end) for end in ended)
            self._unended[event.turn_id].append(rest)
        elif isinstance(event, Reset):
            self._unended.pop(event.turn_id, None)
        elif not isinstance(event, ReasoningChunk | ToolProgress):
            yield self._line(event.turn_id)
        if isinstance(event, ToolFinished):
            status = "error" if event.is_error else "success"
            status = wording.OUTCOME_UNKNOWN if event.outcome_unknown else status
            yield wording.tool_line(event.name, status, event.duration)
        elif isinstance(event, Handoff):
            yield wording.handoff(event.agent)

    def _line(self, turn_id: str, end: str = "") -> Text:
        return Text(safe("".join([*self._unended.pop(turn_id, ()), end])), "dim")
