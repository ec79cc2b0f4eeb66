"""A tool's result, where that is more than text."""

from msgspec import Struct

from holodeck.messages.values import Attachment, Source


class Output(Struct, frozen=True):
    """What a tool returns when it has more than text to show."""

    text: str
    images: tuple[Attachment, ...] = ()
    sources: tuple[Source, ...] = ()
