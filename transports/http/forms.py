"""Reads a multipart form as it arrives, and refuses it as soon as it passes a limit."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from blacksheep import Request
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from holodeck import File, InvalidRequestError, TooLargeError
from holodeck.hosting import MAX_FILE_BYTES, MAX_FILES
from transports.http.bodies import chunks

MAX_PARTS = 32
MAX_FIELD_BYTES = 1 << 20


@dataclass
class Form:
    fields: dict[str, str]
    files: list[File]


async def read_form(request: Request, files_field: str, characters: int = 0) -> Form:
    """A text field has room for so many `characters` at least, of four bytes each."""
    form, field_bytes = Form({}, []), MAX_FIELD_BYTES * (1 + 4 * characters // MAX_FIELD_BYTES)
    async for part, data in _parts(request, files_field, field_bytes):
        name, filename = _utf8(part.name or ""), _utf8(part.filename or "")
        if name == files_field:
            if part.filename is None and data:
                raise InvalidRequestError(f"`{name}` holds text, and not a file with a name.")
            if filename or data:  # A file input that was left empty still sends a part.
                form.files.append(File(filename or "attachment", data, part.content_type))
        elif filename:
            raise InvalidRequestError(f"Files go in `{files_field}`, not in `{name}`.")
        else:
            try:
                form.fields[name] = data.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise InvalidRequestError(f"The field `{name}` is not UTF-8.") from None
    return form


async def _parts(
    request: Request, files_field: str, field_bytes: int
) -> AsyncIterator[tuple[MultipartSegment, bytes]]:
    content_type = request.get_first_header(b"content-type") or b""
    kind, options = parse_options_header(content_type.decode("latin-1"))
    if kind != "multipart/form-data" or not options.get("boundary"):
        raise InvalidRequestError("The body must be multipart/form-data, with a boundary.")
    count, data = 0, bytearray()
    try:
        with PushMultipartParser(options["boundary"], header_charset="latin-1") as parser:
            async for chunk in chunks(request):
                for event in parser.parse(chunk):
                    if isinstance(event, MultipartSegment):
                        part, data, count = event, bytearray(), count + 1
                        _check_count(count)
                    elif event:
                        data += event
                        is_file = part.name == files_field
                        _check_size(part, len(data), MAX_FILE_BYTES if is_file else field_bytes)
                    else:
                        yield part, bytes(data)
    except MultipartError as error:
        raise InvalidRequestError(f"The form is malformed: {error.args[0]}.") from None


def _check_count(parts: int) -> None:
    if parts > MAX_PARTS:
        raise TooLargeError(f"A form takes at most {MAX_PARTS} parts and {MAX_FILES} files.")


def _check_size(part: MultipartSegment, size: int, limit: int) -> None:
    if size > limit:
        name = _utf8(part.filename or part.name or "")
        raise TooLargeError(f"{name} is larger than {limit >> 20} MB.")


def _utf8(header: str) -> str:
    """Headers are parsed as Latin-1, so that a name from an old Windows client refuses no file."""
    return header.encode("latin-1").decode(errors="replace")
