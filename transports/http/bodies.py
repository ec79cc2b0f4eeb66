"""Reads a request's JSON and its inline files, each within its limit."""

import base64
import codecs
import mimetypes
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TypeVar

import msgspec
from anyio import to_thread
from blacksheep import Request
from blacksheep.exceptions import MessageAborted

from holodeck import Agent, File, InvalidFileError, InvalidRequestError, TooLargeError
from holodeck.hosting import MAX_FILE_BYTES, MAX_NESTING, nests_too_deeply, opens_files

MAX_BODY_BYTES = 100 << 20
MAX_INLINE_BYTES = 10 << 20
MAX_FILE_NAME_LENGTH = 1000
MAX_JSON_VALUES = 1_000_000
"""A value of two bytes takes some sixty once it is parsed, so bytes alone bound too little."""
_QUICK_BYTES = 256 << 10

T = TypeVar("T")


async def chunks(request: Request) -> AsyncIterator[bytes]:
    """The body as it arrives."""
    size = 0
    _check_size(int(request.get_first_header(b"content-length") or 0))
    try:
        async for chunk in request.stream():  # type: ignore[attr-defined]
            _check_size(size := size + len(chunk))
            if chunk:
                yield chunk
    except MessageAborted:
        raise InvalidRequestError("The connection closed before the body was whole.") from None


async def read_json(request: Request, kind: type[T]) -> T:
    parts = [chunk async for chunk in chunks(request)]
    if sum(map(len, parts)) <= _QUICK_BYTES:
        return _decode(parts, kind)
    return await to_thread.run_sync(_decode, parts, kind)


async def read_json_text(request: Request) -> str:
    """The body as it was written, once it is known to be JSON."""
    parts = [chunk async for chunk in chunks(request)]
    await to_thread.run_sync(_decode, parts, object)
    return b"".join(parts).decode("utf-8-sig").strip()


async def inline_file(
    content: str, mime_type: str | None, name: str | None, agent: Agent | None = None
) -> File:
    """A file from its base64, which may be wrapped in lines or be a `data:` URL.

    An `agent` whose tools will open it takes as large a one as in a form, which most APIs lack.
    """
    if len(name or "") > MAX_FILE_NAME_LENGTH:
        raise InvalidRequestError(f"A file's name has at most {MAX_FILE_NAME_LENGTH:,} characters.")
    if content.startswith("data:"):
        label, _, content = content.partition(",")
        mime_type = mime_type or label.removeprefix("data:").partition(";")[0]
    name = name or f"attachment{mimetypes.guess_extension(mime_type or '') or ''}"
    most = MAX_FILE_BYTES if agent and opens_files(agent) else MAX_INLINE_BYTES
    return File(name, await to_thread.run_sync(_from_base64, content, name, most), mime_type)


def parse_json(text: bytes | str) -> object:
    """Raises `msgspec.DecodeError` for what is not JSON."""
    with suppress(RecursionError):
        if not nests_too_deeply(value := msgspec.json.decode(text)):
            return value
    raise InvalidRequestError(f"The JSON is nested more than {MAX_NESTING} levels deep.")


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise TooLargeError(f"A request takes at most {MAX_BODY_BYTES >> 20} MB.")


def _decode(parts: list[bytes], kind: type[T]) -> T:
    body = b"".join(parts).removeprefix(codecs.BOM_UTF8)
    if len(body) > MAX_JSON_VALUES and sum(map(body.count, b",[{")) > MAX_JSON_VALUES:
        raise TooLargeError(f"JSON may hold at most {MAX_JSON_VALUES:,} commas and brackets.")
    try:
        # Decoding straight into `kind` would skip unknown fields, however deeply they nest.
        return msgspec.convert(parse_json(body), kind)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"The request is not valid: {error}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidRequestError(f"The body is not JSON in UTF-8: {error}") from None


def _from_base64(content: str, name: str, most: int) -> bytes:
    advice = " Upload it in a form instead." if most < MAX_FILE_BYTES else ""
    too_large = TooLargeError(f"{name} is larger than {most >> 20} MB.{advice}")
    if len(content) > most * 3 // 2:
        raise too_large
    try:
        data = base64.b64decode(content.encode().translate(None, b" \t\r\n"), validate=True)
    except ValueError:
        raise InvalidFileError(f"The content of {name} is not valid base64.") from None
    if len(data) > most:
        raise too_large
    return data
