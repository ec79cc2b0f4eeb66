"""Tells what a file really is, and makes it an image or a text for the model."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path, PurePath

from anyio import open_file, to_thread

from holodeck.attachments.conversions import MAX_TEXT_CHARACTERS, convert
from holodeck.attachments.converter import NoTextError, is_html
from holodeck.attachments.document import DOCUMENT_TYPES, NOT_WHAT_IT_CLAIMS, Document
from holodeck.attachments.images import fit_image
from holodeck.attachments.jobs import Selection
from holodeck.config import Agent
from holodeck.messages.errors import InvalidFileError, TooLargeError
from holodeck.messages.values import Attachment, File, storable, utf8_text

MAX_FILE_BYTES = 50 * 1024 * 1024

_IMAGES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}
_DOCUMENT = re.compile(rb"PK\x03\x04|(\xef\xbb\xbf)?\s{0,1000}%PDF-")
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
_SUPPORTED = "PNG, JPEG, GIF, WebP, PDF, DOCX, XLSX, PPTX, HTML and UTF-8 text"

logger = logging.getLogger(__name__)


async def prepare(
    file: File,
    agent: Agent,
    *,
    owner: str = "",
    pages: Sequence[int] | None = None,
    sheet: str | None = None,
    range: str | None = None,
) -> Attachment:
    """The file as the model gets it. Its content decides its type, whatever its label says.

    `pages`, counted from 1, picks from a PDF or a presentation. `sheet` and `range`, such as
    `A1:C10`, pick from a workbook.
    """
    name = storable(file.name)
    check_size(name, len(file.data))
    if not file.data:
        raise InvalidFileError(f"{name} is empty.")
    if any(signature.match(file.data) for signature in _IMAGES.values()):
        return await fit_image(name, file.data)

    selection, timeout = Selection(tuple(pages or ()), sheet, range), agent.execution.file_timeout
    document = None
    if _DOCUMENT.match(file.data):
        document = await convert(name, file.data, selection, timeout, owner)
    elif is_html(name) and find_spec("anydoc"):
        with suppress(NoTextError):  # Of a page that is all script, the source is what is meant.
            document = await convert(name, file.data, selection, timeout, owner)
    if document:
        mime_type, text = document.mime_type, _whole_text(name, document)
    else:
        mime_type = _text_type(name, file.mime_type)
        text = await to_thread.run_sync(_decode, name, file.data, mime_type)

    if pages and mime_type not in (DOCUMENT_TYPES[".pdf"], DOCUMENT_TYPES[".pptx"]):
        logger.warning("%s has no fixed pages to pick from, so all of it is used.", name)
    if (sheet or range) and mime_type != DOCUMENT_TYPES[".xlsx"]:
        logger.warning("%s has no sheets to pick from, so all of it is used.", name)
    return Attachment(name, mime_type, text=text)


async def read(path: Path) -> File:
    """The file at `path`, but no more of it than it takes for `prepare` to refuse it."""
    try:
        async with await open_file(path, "rb") as stream:
            return File(path.name, await stream.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise InvalidFileError(f"{path} cannot be read: {error.strerror}.") from None


def check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise TooLargeError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MB.")


def _whole_text(name: str, document: Document) -> str:
    """The model learns what was left out, so that it does not take silence for an answer."""
    for notice in document.notices:
        logger.warning("%s %s.", name, notice)
    is_marked = len(document.parts) > 1
    parts = (
        f"<!-- {part.location} -->\n{part.text}" if is_marked and part.location else part.text
        for part in document.parts
    )
    return "\n\n".join([*parts, *(f"[Notice: {name} {each}.]" for each in document.notices)])


def _text_type(name: str, label: str | None) -> str:
    """The type of a file that has no known signature, unless it claims to be more than text."""
    label = (label or "").partition(";")[0].strip().lower()
    claimed = _TYPE_BY_SUFFIX.get(PurePath(name).suffix.lower(), label)
    if claimed in _TYPE_BY_SUFFIX.values() and not claimed.startswith("text/"):
        raise InvalidFileError(f"{name} {NOT_WHAT_IT_CLAIMS}.")
    return claimed if claimed in ("text/csv", "text/markdown") else "text/plain"


def _decode(name: str, data: bytes, mime_type: str) -> str:
    try:
        text = utf8_text(data)
    except UnicodeError:
        kind = '"CSV UTF-8"' if mime_type == "text/csv" else "UTF-8"
        raise InvalidFileError(
            f"{name} is of an unsupported type or encoding. If it is text, save it as {kind}. "
            f"These work: {_SUPPORTED}."
        ) from None
    if len(text) > MAX_TEXT_CHARACTERS:
        raise TooLargeError(f"{name} holds more than {MAX_TEXT_CHARACTERS:,} characters of text.")
    return text
