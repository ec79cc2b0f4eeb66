"""What child agents have said and done in a turn, for the listeners who fall behind its feed."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from holodeck.messages.events import ChildEvent, ReasoningChunk, TextChunk, ToolProgress, Update

Positions = dict[str, int]
"""How far a listener has heard each of the children's turns."""


class Relayed:
    """The parent's journal has none of it. Each run of chunks is kept as one event."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._latest: dict[str, _Run] = {}

    def add(self, event: ChildEvent) -> None:
        if isinstance(own := _innermost(event), ToolProgress):
            return
        if not ((run := self._latest.get(own.turn_id)) and run.extend(event)):
            self._runs.append(run := _Run(event))
            self._latest[own.turn_id] = run

    def among(self, own_events: Iterable[Update]) -> list[Update]:
        """The turn's own events and the children's, each child's after the one at its position."""
        return sorted([*own_events, *(run.whole() for run in self._runs)], key=lambda e: e.seq)


class _Run:
    """One event, or the chunks of one kind that a child said in a row."""

    __slots__ = ("_last", "_pieces")

    def __init__(self, first: ChildEvent) -> None:
        self._last, self._pieces = first, [text_of(first)]

    def extend(self, event: ChildEvent) -> bool:
        before, own, text = _innermost(self._last), _innermost(event), text_of(event)
        is_next = event.seq == self._last.seq and own.seq == before.seq + len(text)
        if not (text and is_next and _kind(own) == _kind(before)):
            return False
        self._last = event
        self._pieces.append(text)
        return True

    def whole(self) -> Update:
        text = "".join(self._pieces)
        return _with_text(self._last, text) if text else self._last


def unheard(batch: Iterable[Update], heard: Positions) -> Iterator[Update]:
    """The batch without what children have said before. `heard` moves on with it."""
    for event in batch:
        if not isinstance(event, ChildEvent) or isinstance(own := _innermost(event), ToolProgress):
            yield event
        elif (news := own.seq - heard.get(own.turn_id, 0)) > 0:
            heard[own.turn_id], text = own.seq, text_of(own)
            yield _with_text(event, text[-news:]) if news < len(text) else event


def text_of(event: Update) -> str:
    own = _innermost(event)
    return own.text if isinstance(own, TextChunk | ReasoningChunk) else ""


def _innermost(event: Update) -> Update:
    while isinstance(event, ChildEvent):
        event = event.event
    return event


def _kind(event: Update) -> tuple[type, bool]:
    return type(event), isinstance(event, TextChunk) and event.is_break


def _with_text(event: Update, text: str) -> Update:
    if isinstance(event, ChildEvent):
        return replace(event, event=_with_text(event.event, text))
    return replace(event, text=text)
