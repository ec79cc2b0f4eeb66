"""What a document is once it has been read: parts of text with their locations, and notices."""

from pathlib import PurePath

from msgspec import Struct

READER_VERSION = 5
"""Raised whenever some file reads differently, so that an index of the old reading is rebuilt."""

_OFFICE = "application/vnd.openxmlformats-officedocument"
DOCUMENT_TYPES = {
    ".pdf": "application/pdf",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".html": "text/html",
    ".htm": "text/html",
    ".eml": "message/rfc822",
    ".mht": "message/rfc822",
    ".mhtml": "message/rfc822",
}
_TYPE_BY_SUFFIX = DOCUMENT_TYPES | {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".txt": "text/plain",
    ".csv": "text/csv",
    ".md": "text/markdown",
    ".markdown": "text/markdown",
}
TEXT_TYPES = ("text/plain", "text/csv", "text/markdown")
SAVE_AS = "Save it as DOCX, XLSX, PPTX or PDF"

Rows = dict[int, dict[int, str]]
"""A table's filled cells, by the number of their row and then of their column."""


class Part(Struct, frozen=True):
    """A page, a slide, a sheet, or the whole of a document that has only headings."""

    text: str
    """Its headings, if it has any, are Markdown's."""
    location: str = ""
    """Such as `page 3`, `slide 2` or `sheet Stock`."""
    rows: Rows = {}
    """A sheet's cells, where they were asked for apart from its text."""


class Document(Struct, frozen=True, tag=True):
    """A file's text, in the order in which a person reads it."""

    mime_type: str
    parts: tuple[Part, ...]
    notices: tuple[str, ...] = ()
    """What was left out. Each is the rest of a sentence that starts with the file's name."""
    is_preview: bool = False


def claimed_type(name: str, label: str | None = None) -> str:
    """What a file's name says that it is, or else its label. All that we do not know is text."""
    label = (label or "").partition(";")[0].strip().lower()
    known = label if label in _TYPE_BY_SUFFIX.values() else "text/plain"
    return _TYPE_BY_SUFFIX.get(PurePath(name).suffix.lower(), known)


def unreadable(claimed: str) -> str:
    """The rest of a sentence about a file that is no image, document or text."""
    if claimed not in TEXT_TYPES:
        return "is damaged, has a password, or is not the type of file that it claims to be"
    encoding = '"CSV UTF-8"' if claimed == "text/csv" else "UTF-8"
    return (
        f"is of an unsupported type or encoding. If it is text, save it as {encoding}. "
        "These work: PNG, JPEG, GIF, WebP, PDF, DOCX, XLSX, PPTX, HTML, email and UTF-8 text"
    )


def no_text(name: str, document: Document) -> str:
    notices = "".join(f" It {notice}." for notice in document.notices)
    return f"{name} holds no text.{notices} If it is a scan, use its pages as images."
