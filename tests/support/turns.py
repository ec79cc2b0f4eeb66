"""Waits for a turn to get somewhere."""

from holodeck import TextChunk


async def text_so_far(turn, expected):
    """Return once the turn has published exactly this text."""
    text = ""
    async for event in turn.events():
        text += event.text if isinstance(event, TextChunk) else ""
        if text == expected:
            return
    raise AssertionError(f"The turn ended at {text!r}, not {expected!r}: {event}")


async def first(turn, kind):
    """The turn's first event of this kind."""
    async for event in turn.events():
        if isinstance(event, kind):
            return event
    raise AssertionError(f"The turn ended without a {kind.__name__}: {event}")
