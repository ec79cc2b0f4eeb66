"""What the converter and its worker say to each other."""

import struct
from collections.abc import Sequence

from msgspec import Struct, msgpack

LENGTH = struct.Struct(">I")


class Selection(Struct, frozen=True):
    """The part of a document to read. By default, all of it."""

    pages: tuple[int, ...] = ()
    sheet: str | None = None
    range: str | None = None


class Refused(Struct, frozen=True, tag=True):
    """The worker's answer for a document that it could not read."""

    reason: str
    """The rest of a sentence that starts with the file's name."""
    too_large: bool = False


class RefusalError(Exception):
    """Carries the fields of a `Refused` out of a reader."""


class Job(Struct, frozen=True):
    """One document for the worker to read."""

    data: bytes
    max_characters: int
    selection: Selection = Selection()
    claimed_type: str = ""
    """What its name or label says. That decides for HTML and email, which have no signature."""
    by_row: bool = False
    """A sheet is wanted as its cells, and not as CSV."""
    may_preview: bool = False
    """A long workbook is wanted as its outline."""

    def page_numbers(self, count: int) -> Sequence[int]:
        """The pages to read, of a document that has `count`."""
        for page in self.selection.pages:
            if not 1 <= page <= count:
                raise RefusalError(f"has no page {page}: its pages are 1 to {count}")
        return self.selection.pages or range(1, count + 1)

    def check_length(self, length: int) -> None:
        if length > self.max_characters:
            raise RefusalError(f"holds more than {self.max_characters:,} characters of text", True)


def frame(message: Struct) -> bytes:
    body = msgpack.encode(message)
    return LENGTH.pack(len(body)) + body
