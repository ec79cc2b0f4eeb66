"""Reads a multipart form as it arrives, and refuses it as soon as it passes a limit."""

from dataclasses import dataclass, field

from blacksheep import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from holodeck import File, InvalidRequestError, TooLargeError
from holodeck.hosting import MAX_FILE_BYTES, MAX_FILES
from transports.http.bodies import chunks

MAX_PARTS = 32
MAX_FIELD_BYTES = 1 << 20


@dataclass
class Form:
    fields: dict[str, str]
    files: list[File]


async def read_form(request: Request, files_field: str) -> Form:
    kind, options = parse_options_header(request.get_first_header(b"content-type"))
    if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
        raise InvalidRequestError("The body must be multipart/form-data, with a boundary.")
    reader = _Reader(files_field)
    try:
        parser = MultipartParser(
            options[b"boundary"],
            {
                "on_part_begin": reader.begin_part,
                "on_header_field": reader.add_header,
                "on_header_value": reader.add_header_value,
                "on_header_end": reader.end_header,
                "on_part_data": reader.add_data,
                "on_part_end": reader.end_part,
                "on_end": reader.end,
            },
        )
        async for chunk in chunks(request):
            parser.write(chunk)
    except FormParserError as error:
        raise InvalidRequestError(f"The form is malformed: {error}") from None
    if not reader.ended:
        raise InvalidRequestError("The form ends before its closing boundary.")
    return reader.form


@dataclass
class _Part:
    name: str = ""
    filename: str | None = None
    mime_type: str | None = None
    data: bytearray = field(default_factory=bytearray)


class _Reader:
    def __init__(self, files_field: str) -> None:
        self.form = Form({}, [])
        self.ended = False
        self._files_field = files_field
        self._count = 0
        self._part = _Part()
        self._header = self._value = b""

    def begin_part(self) -> None:
        self._part, self._count = _Part(), self._count + 1
        if self._count > MAX_PARTS:
            raise TooLargeError(f"A form takes at most {MAX_PARTS} parts and {MAX_FILES} files.")

    def add_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def add_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def end_header(self) -> None:
        header, value, self._header, self._value = self._header.lower(), self._value, b"", b""
        if header == b"content-type":
            self._part.mime_type = value.decode("latin-1")
        elif header == b"content-disposition":
            options = parse_options_header(value)[1]
            self._part.name = options.get(b"name", b"").decode(errors="replace")
            if b"filename" in options:
                # Browsers write a quotation mark in a name as %22.
                name = options[b"filename"].replace(b"%22", b'"')
                self._part.filename = name.decode(errors="replace")

    def add_data(self, data: bytes, start: int, end: int) -> None:
        part = self._part
        part.data += data[start:end]
        limit = MAX_FILE_BYTES if part.name == self._files_field else MAX_FIELD_BYTES
        if len(part.data) > limit:
            raise TooLargeError(f"{part.filename or part.name} is larger than {limit >> 20} MB.")

    def end_part(self) -> None:
        part = self._part
        if part.name == self._files_field:
            if part.filename is None:
                raise InvalidRequestError(f"`{part.name}` holds text, and not a file with a name.")
            # A file input that was left empty still sends a part.
            if part.filename or part.data:
                name = part.filename or "attachment"
                self.form.files.append(File(name, bytes(part.data), part.mime_type))
        elif part.filename:
            raise InvalidRequestError(f"Files go in `{self._files_field}`, not in `{part.name}`.")
        else:
            try:
                self.form.fields[part.name] = part.data.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise InvalidRequestError(f"The field `{part.name}` is not UTF-8.") from None

    def end(self) -> None:
        self.ended = True
