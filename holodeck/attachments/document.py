"""What a document is once it has been read: parts of text with their locations, and notices."""

from msgspec import Struct

READER_VERSION = 4
"""Raised whenever some file reads differently, so that an index of the old reading is rebuilt."""

_OFFICE = "application/vnd.openxmlformats-officedocument"
DOCUMENT_TYPES = {
    ".pdf": "application/pdf",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".html": "text/html",
    ".htm": "text/html",
}
NOT_WHAT_IT_CLAIMS = "is damaged, has a password, or is not the type of file that it claims to be"


class Part(Struct, frozen=True):
    """A page, a slide, a sheet's row, or the whole of a document that has only headings."""

    text: str
    """Its headings, if it has any, are Markdown's."""
    location: str = ""
    """Such as `page 3`, `slide 2` or `sheet Stock, row 300`."""
    is_record: bool = False
    """It is a row, with a line of `column: value` for each cell, and has no headings."""


class Document(Struct, frozen=True, tag=True):
    """A file's text, in the order in which a person reads it."""

    mime_type: str
    parts: tuple[Part, ...]
    notices: tuple[str, ...] = ()
    """What was left out. Each is the rest of a sentence that starts with the file's name."""
