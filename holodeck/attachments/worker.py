"""The program that turns PDF and Office files into text, one job after another.

It runs as a script and imports nothing of the runtime. Each library loads only when a file has
passed the cheap checks, so a bad file is refused in a fraction of a second.
"""

import csv
import datetime
import io
import os
import re
import struct
import sys
import threading
import zipfile
from collections.abc import Sequence

from msgspec import Struct, msgpack

MAX_UNPACKED_BYTES = 200 * 1024 * 1024
MAX_MEMORY_BYTES = 2 * 1024 * 1024 * 1024

_OFFICE = "application/vnd.openxmlformats-officedocument"
DOCUMENT_TYPES = {
    ".pdf": "application/pdf",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
}
_SUFFIX_BY_FOLDER = {"word": ".docx", "xl": ".xlsx", "ppt": ".pptx"}

LENGTH = struct.Struct(">I")


class Selection(Struct, frozen=True):
    """The part of a document to read. By default, all of it."""

    pages: tuple[int, ...] = ()
    sheet: str | None = None
    range: str | None = None


class Job(Struct, frozen=True):
    """One document for the worker to convert."""

    data: bytes
    max_characters: int
    selection: Selection


class Converted(Struct, frozen=True, tag=True):
    """The worker's answer for a document that it could read."""

    mime_type: str
    text: str


class Refused(Struct, frozen=True, tag=True):
    """The worker's answer for a document that it could not read."""

    reason: str
    """The rest of a sentence that starts with the file's name."""
    too_large: bool = False


class _RefusalError(Exception):
    """Carries the fields of a `Refused`."""


def frame(message: Struct) -> bytes:
    body = msgpack.encode(message)
    return LENGTH.pack(len(body)) + body


def convert(job: Job) -> Converted | Refused:
    try:
        suffix = _office_suffix(job.data) if job.data.startswith(b"PK") else ".pdf"
        read = {".pdf": _pdf, ".docx": _docx, ".xlsx": _xlsx, ".pptx": _pptx}[suffix]
        text = _encodable(read(job).strip())
        _check_length(len(text), job)
    except _RefusalError as refusal:
        return Refused(*refusal.args)
    except MemoryError:
        return Refused(f"takes more than {MAX_MEMORY_BYTES >> 30} GB to read", too_large=True)
    except Exception as error:  # A parser may raise anything at a damaged file.
        return Refused(f"cannot be read: {_encodable(str(error) or repr(error))[:200].rstrip('.')}")
    if not text:
        return Refused("holds no text. If it is a scan, use its pages as images")
    return Converted(DOCUMENT_TYPES[suffix], text)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _office_suffix(data: bytes) -> str:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
    # zipfile gives a reader no more of a member than the size that is declared here.
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise _RefusalError(f"unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB", True)
    for member in members:
        if suffix := _SUFFIX_BY_FOLDER.get(member.filename.partition("/")[0]):
            return suffix
    raise _RefusalError("is an archive, but not a DOCX, XLSX or PPTX file")


def _markdown(converter: str, data: bytes) -> str:
    # Its `MarkItDown` class would fall back to other formats, and pass off damage as text.
    from markitdown import ResourceLimitExceeded, StreamInfo, converters

    try:
        return str(getattr(converters, converter)().convert(io.BytesIO(data), StreamInfo()))
    except ResourceLimitExceeded as error:
        raise _RefusalError(f"is too large to read: {error}", True) from None


def _pdf(job: Job) -> str:
    from pypdfium2 import PdfDocument  # type: ignore[import-untyped]

    data = job.data
    with PdfDocument(data) as whole, PdfDocument.new() as part:
        if pages := job.selection.pages:
            part.import_pages(whole, _indexes(pages, len(whole)))
            part.save(saved := io.BytesIO())
            data = saved.getvalue()
    return _markdown("PdfConverter", data).replace("\f", "\n")


def _docx(job: Job) -> str:
    return _markdown("DocxConverter", job.data)


def _pptx(job: Job) -> str:
    text = _markdown("PptxConverter", job.data)
    if not job.selection.pages:
        return text
    slides = re.split(r"(?m)^(?=<!-- Slide number: \d+ -->$)", text)[1:]
    return "".join(f"{slides[i].strip()}\n\n" for i in _indexes(job.selection.pages, len(slides)))


def _xlsx(job: Job) -> str:
    """Each sheet as CSV. markitdown goes through pandas, which reads 007 as 7 and N/A as NaN."""
    from openpyxl import load_workbook  # type: ignore[import-untyped]
    from openpyxl.utils import range_boundaries  # type: ignore[import-untyped]

    book = load_workbook(io.BytesIO(job.data), read_only=True, data_only=True)
    wanted, cells = job.selection.sheet, job.selection.range
    sheets = [sheet for sheet in book.worksheets if wanted in (None, sheet.title)]
    if not sheets:
        raise _RefusalError(f"has no sheet {wanted!r}. It has: {', '.join(book.sheetnames)}")
    try:
        left, top, right, bottom = range_boundaries(cells.strip()) if cells else (None,) * 4
    except ValueError:
        raise _RefusalError(f"has no range {cells!r}. Write one like A1:C10") from None

    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs save wrong ones.
        text.write(f"\n## {sheet.title}\n\n")
        for row in sheet.iter_rows(top, bottom, left, right, values_only=True):
            if any(value is not None for value in row):
                table.writerow(map(_shown, row))
                _check_length(text.tell(), job)
    return text.getvalue()


def _shown(value: object) -> object:
    is_day = isinstance(value, datetime.datetime) and value.time() == datetime.time()
    return f"{value:%Y-%m-%d}" if is_day else value


def _indexes(pages: Sequence[int], count: int) -> list[int]:
    for page in pages:
        if not 1 <= page <= count:
            raise _RefusalError(f"has no page {page}: its pages are 1 to {count}")
    return [page - 1 for page in pages]


def _check_length(length: int, job: Job) -> None:
    if length > job.max_characters:
        raise _RefusalError(f"holds more than {job.max_characters:,} characters of text", True)


def main() -> None:
    if sys.platform == "linux":
        import resource

        if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    jobs, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not pass for an answer.

    def answer(job: Job) -> None:
        answers.write(frame(convert(job)))
        answers.flush()

    # This thread only reads, so that it sees the pipe close when the parent dies in mid-job.
    while header := jobs.read(LENGTH.size):
        job = msgpack.decode(jobs.read(*LENGTH.unpack(header)), type=Job)
        threading.Thread(target=answer, args=(job,), daemon=True).start()
    os._exit(0)


if __name__ == "__main__":
    main()
