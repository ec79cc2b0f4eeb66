"""The unit that is indexed, found and shown."""

from msgspec import Struct


class Chunk(Struct, frozen=True):
    """A piece of a document that a search can find."""

    place: str
    """Where it stands in its file: a page, slide, row, record or chain of headings, or nothing."""
    text: str
    """What a result shows."""
    searched: str
    """What is embedded, and what keywords are looked for in."""


class Contents(Struct, frozen=True):
    """What the index keeps of one file."""

    chunks: list[Chunk]
    notices: tuple[str, ...] = ()
    """What was left out. Each is the rest of a sentence that starts with the file's name."""


class UnreadableError(Exception):
    """A file cannot be made into chunks. The message is the rest of a sentence about the file."""
